//! Taking a hold away: when its lease has run out, or by force. Both need every shard.

use super::board::Board;
use super::claim::{Limit, Nanos, Owner, Place, Ticket};
use super::request::{Ask, Hashed};

/// The owners of the holds that a change took away. Their tickets now release nothing.
pub type Revoked = Vec<Owner>;

impl Board<'_, '_> {
    /// Takes away the holds that have outlived their leases on the keys that `waiter` waits for.
    pub fn expire(&mut self, waiter: &Ticket) -> Revoked {
        let mut expired = Vec::new();
        self.check_leases(waiter, &mut expired);
        let (revoked, changed) = self.revoke(&expired);
        self.settle(&changed);
        revoked
    }

    /// How long until [`Board::expire`] could have work for this waiter; `None` for never.
    ///
    /// Everyone who will hold before it is already here, so the answer cannot become sooner.
    pub fn next_expiry(&self, waiter: &Ticket) -> Option<Nanos> {
        self.check_leases(waiter, &mut Vec::new())
    }

    /// Lists the expired holds in a waiter's way, and returns the time until the soonest expiry.
    fn check_leases(&self, waiter: &Ticket, expired: &mut Vec<Place>) -> Option<Nanos> {
        let mut soonest = Nanos::MAX;
        for place in waiter.split().0 {
            let Some(line) = self.line(*place) else { continue };
            line.claim(place.claim).filter(|claim| claim.is_waiting())?;
            soonest = soonest.min(line.shortest_queued_lease().unwrap_or(Nanos::MAX));
            for holder in line.holders().take_while(|_| line.has_leased_holder()) {
                let Some(lease) = holder.lease() else { continue };
                let left = holder.since.saturating_add(lease).saturating_sub(self.now);
                soonest = soonest.min(left);
                if left == 0 {
                    expired.push(line.place(holder));
                }
            }
        }
        (soonest < Nanos::MAX).then_some(soonest)
    }

    /// Takes `key` from its holders and holds it exclusively, ahead of its queue.
    pub fn steal(&mut self, key: Hashed, ask: &Ask) -> (Ticket, Revoked) {
        let mut holders = Vec::new();
        if let Some(line) = self.shard(key.hash).find(key) {
            line.holders().for_each(|holder| holders.push(line.place(holder)));
        }
        let (revoked, changed) = self.revoke(&holders);
        let ask = Ask { limit: Limit::EXCLUSIVE, lease: None, reenters: &[], ..*ask };
        let ticket = self.join(&[key], &ask, None);
        self.settle(&changed);
        (ticket, revoked)
    }

    /// Removes these holders, each with its other keys if it has terms that list them.
    fn revoke(&mut self, holders: &[Place]) -> (Revoked, Vec<Place>) {
        let (mut revoked, mut changed) = (Vec::new(), Vec::new());
        for place in holders {
            let Some((claim, _)) = self.shard_mut(place.hash).remove(*place) else { continue };
            revoked.push(claim.owner);
            changed.push(*place);
            for other in claim.terms.as_ref().map_or(&[][..], |terms| &terms.places) {
                self.shard_mut(other.hash).remove(*other);
                changed.push(*other);
            }
        }
        (revoked, changed)
    }
}

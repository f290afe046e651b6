//! Taking a hold away: when its lease has run out, or by force. Both need every shard.

use super::board::Board;
use super::claim::{Claim, Limit, Nanos, Owner, Place, Ticket};
use super::line::Line;
use super::request::{Ask, Hashed};

/// The owners of the holds that a change took away. Their tickets now release nothing.
pub type Revoked = Vec<Owner>;

impl Board<'_> {
    /// Takes away the holds that have outlived their leases on the keys that `waiter` waits for.
    pub fn expire(&mut self, waiter: &Ticket) -> Revoked {
        let mut expired = Vec::new();
        for line in self.awaited_lines(waiter).filter(|line| line.has_leased_holder()) {
            let over = line.holders().filter(|holder| self.lease_left(holder) == Some(0));
            expired.extend(over.map(|holder| line.place(holder)));
        }
        let (revoked, changed) = self.revoke(&expired);
        self.settle(&changed);
        revoked
    }

    /// How long until [`Board::expire`] could have work for this waiter; `None` for never.
    ///
    /// Everyone who will hold before it is already here, so the answer cannot become sooner.
    pub fn next_expiry(&self, waiter: &Ticket) -> Option<Nanos> {
        let per_line = self.awaited_lines(waiter).filter_map(|line| {
            let holders = line.holders().take_while(|_| line.has_leased_holder());
            let held = holders.filter_map(|holder| self.lease_left(holder));
            held.chain(line.shortest_queued_lease()).min()
        });
        per_line.min()
    }

    /// Takes `key` from its holders and holds it exclusively, ahead of its queue.
    pub fn steal(&mut self, key: Hashed, ask: &Ask) -> (Ticket, Revoked) {
        let mut holders = Vec::new();
        if let Some(line) = self.shard(key.hash).find(key) {
            holders.extend(line.holders().map(|holder| line.place(holder)));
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
            let Some(claim) = self.shard_mut(place.hash).remove(*place) else { continue };
            revoked.push(claim.owner);
            changed.push(*place);
            for other in claim.terms.iter().flat_map(|terms| &terms.places) {
                self.shard_mut(other.hash).remove(*other);
                changed.push(*other);
            }
        }
        (revoked, changed)
    }

    fn awaited_lines(&self, waiter: &Ticket) -> impl Iterator<Item = &Line> {
        waiter.split().0.iter().filter_map(|place| {
            let line = self.line(*place)?;
            line.claim(place.claim)?.wait.as_ref().map(|_| line)
        })
    }

    fn lease_left(&self, holder: &Claim) -> Option<Nanos> {
        Some(holder.since.saturating_add(holder.lease()?).saturating_sub(self.now))
    }
}

//! Ending a hold or a wait.

use super::shards::{EVERY_SHARD, Table, mask_of};
use crate::platform::Nanos;
use crate::state::{Actor, ClaimId, LockedShards, Revoked, Ticket, Wakeups};

impl Table {
    /// Releases a hold or withdraws a wait. Returns whether its claims were all still there, and
    /// whom to wake.
    #[inline]
    pub fn leave(&self, ticket: Ticket) -> (bool, Wakeups) {
        let mut wakeups = Wakeups::default();
        let was_whole = self.leave_with(ticket, |all| wakeups = all);
        (was_whole, wakeups)
    }

    /// [`Table::leave`], which calls `wake` only if there may be someone to wake.
    #[inline]
    pub fn leave_with(&self, ticket: Ticket, wake: impl FnOnce(Wakeups)) -> bool {
        let release = |id: ClaimId| self.shard(id.hash).release_lone_holder(id);
        if !self.has_backend() && ticket.only().is_some_and(release) {
            return true;
        }
        let (whole, wakeups) = self.leave_busy_keys(&ticket);
        wake(wakeups);
        whole
    }

    #[cold]
    fn leave_busy_keys(&self, ticket: &Ticket) -> (bool, Wakeups) {
        let mut gone = Vec::new();
        let mut leave = |shards: &mut LockedShards, has_every_shard: bool| {
            if !has_every_shard && shards.may_grant_other_keys(ticket) {
                return None;
            }
            let whole = shards.leave(ticket);
            if self.has_backend() {
                // A claim that has borrowers is still there, and a lender may have gone too.
                let ids = ticket.direct().iter().chain(ticket.first_lenders());
                gone.extend(ids.filter(|id| shards.key_of(**id).is_none()));
            }
            Some(whole)
        };
        let mut mask = mask_of(ticket.claims());
        let left = loop {
            match self.locked(mask, |shards| leave(shards, mask == EVERY_SHARD)) {
                (Some(whole), wakeups) => break (whole, wakeups),
                (None, _) => mask = EVERY_SHARD,
            }
        };
        self.link().inspect(|link| link.release(ticket, &gone));
        left
    }

    /// Takes a leased hold away if anyone waits for it, and otherwise leaves that to the next waiter.
    pub fn end_lease(&self, holder: &Ticket) -> (Revoked, Wakeups) {
        self.locked(EVERY_SHARD, |shards| shards.end_lease(holder))
    }

    /// Takes away the holds in a new waiter's way whose leases have ended.
    pub fn revoke_ended(&self, waiter: &Ticket) -> (Revoked, Wakeups) {
        self.locked(EVERY_SHARD, |shards| shards.revoke_ended(waiter))
    }

    /// Takes away every hold that is waited for and has outlived its lease, except those of the
    /// thread `spared`. Also returns the time until another could have. It reads every key.
    pub fn revoke_overdue(&self, spared: Option<Actor>) -> ((Revoked, Option<Nanos>), Wakeups) {
        self.locked(EVERY_SHARD, |shards| shards.revoke_overdue(spared))
    }
}

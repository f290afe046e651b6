//! Ending a hold or a wait.

use super::{EVERY_SHARD, Table, mask_of};
use crate::state::{Board, Busy, Place, Revoked, Shard, Ticket, Wakeups};
use crate::sync::MutexGuard;
use crate::wait::Callback;

impl Table {
    /// Releases a hold or withdraws a wait, and wakes whoever is granted as a result.
    #[inline(always)]
    pub fn leave(&self, ticket: Ticket) {
        self.leave_and(ticket, |wakeups| wakeups.for_each(Callback::run));
    }

    /// Like [`Table::leave`], but leaves any waking to `wake`, which runs with no shard locked.
    /// Returns whether the claims were all still there.
    #[inline(always)]
    pub fn leave_and(&self, ticket: Ticket, wake: impl FnOnce(&Wakeups)) -> bool {
        let mut contested = None;
        if let Some(place) = ticket.only().filter(|_| self.seam().is_none()) {
            let mut shard = self.shard(place.hash);
            match shard.leave_plain(place) {
                Ok(()) => return true,
                Err(busy) => contested = busy.map(|busy| (shard, busy, place)),
            }
        }
        self.leave_in_company(ticket, contested, wake)
    }

    #[inline(never)]
    fn leave_in_company(
        &self,
        ticket: Ticket,
        contested: Option<(MutexGuard<'_, Shard>, Busy, Place)>,
        wake: impl FnOnce(&Wakeups),
    ) -> bool {
        let (mut whole, mut wakeups) = (true, Wakeups::default());
        let handed_over = contested.and_then(|(mut shard, busy, place)| {
            shard.hand_over(busy, place, self.now(), &mut wakeups)
        });
        if handed_over.is_none() {
            (whole, wakeups) = self.leave_slow(ticket);
        }
        wake(&wakeups);
        whole
    }

    #[inline(never)]
    fn leave_slow(&self, ticket: Ticket) -> (bool, Wakeups) {
        let leave =
            |board: &mut Board| (!board.reaches_further(&ticket)).then(|| board.leave(&ticket));
        let left = match self.with_board(mask_of(&ticket), leave) {
            (Some(whole), wakeups) => (whole, wakeups),
            (None, _) => self.with_board(EVERY_SHARD, |board| board.leave(&ticket)),
        };
        if let Some(seam) = self.seam() {
            // A claim that others have re-entered is still there.
            seam.left(
                ticket.places().iter().copied().filter(|place| self.keys_at(&[*place]).is_empty()),
            );
        }
        left
    }

    /// Takes away the holds in a waiter's way that have outlived their leases.
    pub fn expire(&self, waiter: &Ticket) -> (Revoked, Wakeups) {
        self.with_board(EVERY_SHARD, |board| board.expire(waiter))
    }
}

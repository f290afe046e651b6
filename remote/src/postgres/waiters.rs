//! Which notifications are worth a read. Without this, each release would have every waiter read.

use keylatch::backend::Replay;

use crate::store::StoredClaim;

/// The claims of the last reply, less those that notifications have named since.
#[derive(Default)]
pub struct Waiters {
    replay: Replay<u64>,
    own_tickets: Vec<u64>,
}

impl Waiters {
    pub fn new(claims: &[StoredClaim], session: &str) -> Self {
        let mut waiters = Self::default();
        for (claim, record) in claims.iter().filter_map(|claim| Some((claim, claim.decode().ok()?)))
        {
            if !waiters.replay.push(claim.ticket, record) && claim.session == session {
                waiters.own_tickets.push(claim.ticket);
            }
        }
        waiters
    }

    /// Whether one of the session's waiters may hold after this notification.
    pub fn may_be_granted(&mut self, notification: &str) -> bool {
        match notification.parse::<i64>() {
            Ok(gone @ 0..) => self
                .replay
                .remove(&gone.unsigned_abs())
                .iter()
                .any(|ticket| self.own_tickets.contains(ticket)),
            Ok(shrunk) => self.replay.get(&shrunk.unsigned_abs()).is_some(),
            Err(_) => false,
        }
    }
}

//! Which notifications are worth a read. Without this, each release would have every waiter read.

use std::collections::HashSet;

use keylatch::backend::Replay;

use crate::store::StoredClaim;

/// The claims of one reply, less those that notifications have named since.
pub struct Waiters {
    replay: Replay<u64>,
    /// The tickets of the session's own claims that wait.
    own_tickets: HashSet<u64>,
}

impl Waiters {
    /// `None` if none of the session's claims waits.
    pub fn new(claims: &[StoredClaim], session: &str) -> Option<Self> {
        if claims.len() < 2 {
            return None;
        }
        let mut replay = Replay::default();
        let mut own_tickets = HashSet::new();
        for claim in claims {
            let holds = replay.push(claim.ticket, claim.decode().ok()?);
            if !holds && claim.session == session {
                own_tickets.insert(claim.ticket);
            }
        }
        if own_tickets.is_empty() {
            return None;
        }
        Some(Self {
            replay,
            own_tickets,
        })
    }

    /// Whether one of the session's waiters may hold after this notification. A notification is the
    /// ticket of a claim that has gone, or minus the ticket of one that has shrunk.
    pub fn may_be_granted(&mut self, notification: &str) -> bool {
        let Ok(number) = notification.parse::<i64>() else {
            return false;
        };
        let ticket = number.unsigned_abs();
        if number < 0 {
            return self.replay.get(&ticket).is_some();
        }
        let granted = self.replay.remove(&ticket);
        granted.iter().any(|each| self.own_tickets.contains(each))
    }
}

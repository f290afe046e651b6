//! A database in memory. It follows the rules of `functions.sql`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::network::{Network, TTL, now, up_to};
use crate::retry::StoreFailure;
use crate::store::{Inspect, Record, Reply, SessionCall, Store, StoredClaim};

/// One client's row in the database.
#[derive(Clone, Default)]
struct Session {
    sequence: u64,
    expires: Duration,
    /// By id, each with its ticket.
    claims: BTreeMap<u64, (u64, Record)>,
}

/// All sessions, by id.
type Sessions = BTreeMap<String, Session>;

/// The database.
#[derive(Default)]
pub struct Server {
    sessions: Sessions,
    /// What a crash leaves.
    on_disk: Sessions,
    /// What a failover leaves. It is a few calls behind.
    on_replica: Sessions,
    last_ticket: u64,
    paused_until: Duration,
}

impl Server {
    pub fn crash(&mut self) {
        self.sessions = self.on_disk.clone();
        self.paused_until = now() + TTL * 9 / 10;
    }

    pub fn fail_over(&mut self) {
        self.on_disk = self.on_replica.clone();
        self.crash();
    }

    fn write(&mut self, call: &SessionCall) -> Reply {
        self.sessions.retain(|_, session| session.expires >= now());
        if call.is_first {
            self.sessions.entry(call.session.clone()).or_default();
        }
        let Some(session) = self.sessions.get_mut(&call.session) else {
            return Reply::default();
        };
        if session.sequence < call.sequence {
            session.sequence = call.sequence;
            session.expires = now() + Duration::from_millis(call.lease_ms);
            session.claims.retain(|id, _| !call.release.contains(id));
            for (id, record) in &call.add {
                self.last_ticket += 1;
                session
                    .claims
                    .entry(*id)
                    .or_insert((self.last_ticket, record.clone()));
            }
        }
        let is_unexpected = session.claims.len() != call.expected_claims
            || session.claims.keys().sum::<u64>() != call.expected_id_sum;
        let own_ids = is_unexpected.then(|| session.claims.keys().copied().collect());
        if call.renews {
            self.on_disk = self.sessions.clone();
        }
        if fastrand::u8(..8) == 0 {
            self.on_replica = self.sessions.clone();
        }
        Reply {
            own_ids,
            ..self.read(&call.session)
        }
    }

    fn read(&self, own: &str) -> Reply {
        let mut claims = Vec::new();
        for (session_id, session) in &self.sessions {
            for (id, (ticket, record)) in session.claims.clone() {
                claims.push(StoredClaim {
                    ticket,
                    session: session_id.clone(),
                    id,
                    age_ms: 0,
                    record,
                });
            }
        }
        claims.sort_by_key(|claim| claim.ticket);
        let others = self.sessions.iter().filter(|(id, _)| *id != own);
        let expiry = others
            .map(|(_, session)| session.expires.saturating_sub(now()))
            .min();
        Reply {
            own_claims: self.sessions.get(own).map(|session| session.claims.len()),
            claims,
            expiry_in_ms: expiry.map(|left| left.as_millis() as u64),
            paused_ms: self.paused_until.saturating_sub(now()).as_millis() as u64,
            ..Reply::default()
        }
    }
}

impl Inspect for Network<Server> {
    async fn read_all(&mut self) -> Result<Reply, StoreFailure> {
        self.read("", &[]).await
    }

    async fn remove(&mut self, _: &[u64], _: &str) -> Result<(), StoreFailure> {
        unreachable!("a driver never removes the claims of others")
    }
}

impl Store for Network<Server> {
    async fn write(&mut self, call: &SessionCall) -> Result<Reply, StoreFailure> {
        let call = call.clone();
        self.call(move |server| server.write(&call)).await
    }

    async fn read(&mut self, session: &str, _: &[u64]) -> Result<Reply, StoreFailure> {
        let session = session.to_owned();
        self.call(move |server| server.read(&session)).await
    }

    async fn changed(&mut self, _: Duration, _: Duration) {
        sleep(up_to(0.1)).await;
    }

    fn reset(&mut self) {}
}

//! A store in memory, and the unreliable network in front of it. It follows the rules of `functions.sql`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keylatch::raw::lock;
use tokio::time::{Instant, sleep};

use crate::retry::{Cause, Failure};
use crate::store::{Call, Record, Reply, Store, StoredClaim};

pub const TTL: Duration = Duration::from_secs(60);

thread_local!(static START: Instant = Instant::now());

/// The virtual time. Each run has a thread of its own.
pub fn now() -> Duration {
    START.with(Instant::elapsed)
}

/// A random time up to this part of the `TTL`.
pub fn up_to(part: f64) -> Duration {
    TTL.mul_f64(part * fastrand::f64())
}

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

    fn write(&mut self, call: &Call) -> Reply {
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
        let is_unexpected = !call.expects(session.claims.keys());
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

/// One client's way to the server.
#[derive(Clone)]
pub struct Network {
    pub server: Arc<Mutex<Server>>,
    /// Until this time, some calls go wrong.
    pub is_bad_until: Duration,
    /// Until this time, nothing gets through.
    pub is_cut_until: Arc<Mutex<Duration>>,
    /// The first call always works, since a store that has never answered is given up.
    pub has_answered: bool,
}

/// What goes wrong with one call.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    RequestLost,
    Refused,
    RequestLate,
    RequestRepeated,
    ReplyLate,
    ReplyLost,
    AppliedButRefused,
}

impl Fault {
    fn random() -> Self {
        match fastrand::u8(..40) {
            0 => Self::RequestLost,
            1 => Self::Refused,
            2 => Self::RequestLate,
            3 => Self::RequestRepeated,
            4 => Self::ReplyLate,
            5 => Self::ReplyLost,
            6 => Self::AppliedButRefused,
            _ => Self::None,
        }
    }
}

impl Network {
    async fn call(
        &mut self,
        run: impl Fn(&mut Server) -> Reply + Send + 'static,
    ) -> Result<Reply, Failure> {
        let is_reliable = !self.has_answered || now() > self.is_bad_until;
        self.has_answered = true;
        let fault = if is_reliable {
            Fault::None
        } else {
            Fault::random()
        };
        let busy = Failure::new(Cause::of_http_status(503, "SlowDown"), "503");
        sleep(up_to(0.001)).await;
        if !is_reliable && now() < *lock(&self.is_cut_until) {
            return Err(Failure::new(Cause::NoConnection, "cut off"));
        }
        let reply = match fault {
            Fault::RequestLost => std::future::pending().await,
            Fault::Refused => return Err(busy),
            Fault::RequestLate => None,
            _ => Some(run(&mut lock(&self.server))),
        };
        if matches!(fault, Fault::RequestLate | Fault::RequestRepeated) {
            let server = self.server.clone();
            tokio::spawn(async move {
                sleep(up_to(1.5)).await;
                run(&mut lock(&server));
            });
        }
        let longest_delay = if fault == Fault::ReplyLate {
            0.5
        } else {
            0.001
        };
        sleep(up_to(longest_delay)).await;
        match (fault, reply) {
            (Fault::ReplyLost, _) | (_, None) => std::future::pending().await,
            (Fault::AppliedButRefused, _) => Err(busy),
            (_, Some(reply)) => Ok(reply),
        }
    }
}

impl Store for Network {
    async fn write(&mut self, call: &Call) -> Result<Reply, Failure> {
        let call = call.clone();
        self.call(move |server| server.write(&call)).await
    }

    async fn read(&mut self, session: &str, _: &[u64]) -> Result<Reply, Failure> {
        let session = session.to_owned();
        self.call(move |server| server.read(&session)).await
    }

    async fn read_all(&mut self) -> Result<Reply, Failure> {
        self.read("", &[]).await
    }

    async fn remove(&mut self, _: &[u64]) -> Result<(), Failure> {
        unreachable!("a driver never removes the claims of others")
    }

    async fn changed(&mut self, _: Duration, _: Duration) {
        sleep(up_to(0.1)).await;
    }

    fn reset(&mut self) {}
}

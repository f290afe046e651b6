//! A model of a client of version 1: what it writes to its one object, and what it refuses.
//!
//! It shares no document with the product, so it does not change when that does.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::bucket::Bucket;
use super::network::{Network, up_to};
use crate::object::{Name, Objects, Tag};
use crate::retry::StoreFailure;
use crate::store::{Inspect, Record, Reply, SessionCall, Store, StoredClaim, check_version};

/// Its tickets are far ahead of the clock, so later fences rise only if they take account of them.
const FIRST_TICKET: u64 = 8_000_000_000_000_000;

pub struct OldClient(pub Network<Bucket>);

#[derive(Serialize, Deserialize)]
struct Document {
    version: u64,
    nonce: String,
    last_ticket: u64,
    sessions: BTreeMap<String, Session>,
}

#[derive(Default, Serialize, Deserialize)]
struct Session {
    sequence: u64,
    lease_ms: u64,
    renewed: Option<u64>,
    claims: BTreeMap<u64, Claim>,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    ticket: u64,
    since: Option<u64>,
    record: Record,
}

impl OldClient {
    /// The object, without the sessions that had expired when it was last written.
    async fn get(&self) -> Result<(Document, Option<Tag>), StoreFailure> {
        let Some(content) = self.0.get(Name::Marker).await? else {
            let empty = Document {
                version: 1,
                nonce: String::new(),
                last_ticket: FIRST_TICKET,
                sessions: BTreeMap::new(),
            };
            return Ok((empty, None));
        };
        let json: serde_json::Value = serde_json::from_slice(&content.bytes).unwrap();
        check_version("the object", json["version"].as_u64().unwrap(), 1)?;
        let mut document: Document = serde_json::from_slice(&content.bytes).unwrap();
        document.sessions.retain(|_, session| {
            let renewed = *session.renewed.get_or_insert(content.modified_ms);
            renewed + 1000 + session.lease_ms > content.modified_ms
        });
        Ok((document, Some(content.tag)))
    }
}

impl Document {
    fn apply(&mut self, call: &SessionCall) {
        self.nonce = format!("{}-{}", call.session, call.sequence);
        if call.is_first {
            self.sessions.entry(call.session.clone()).or_default();
        }
        let Some(session) = self.sessions.get_mut(&call.session) else {
            return;
        };
        session.sequence = call.sequence;
        session.lease_ms = call.lease_ms;
        session.renewed = None;
        session.claims.retain(|id, _| !call.release.contains(id));
        for (id, record) in &call.add {
            self.last_ticket += 1;
            session.claims.entry(*id).or_insert(Claim {
                ticket: self.last_ticket,
                since: None,
                record: record.clone(),
            });
        }
    }

    fn reply(&self, own: &str) -> Reply {
        let mut claims = Vec::new();
        for (session_id, session) in &self.sessions {
            claims.extend(session.claims.iter().map(|(id, claim)| StoredClaim {
                ticket: claim.ticket,
                session: session_id.clone(),
                id: *id,
                age_ms: 0,
                record: claim.record.clone(),
            }));
        }
        claims.sort_by_key(|claim| claim.ticket);
        Reply {
            own_claims: self.sessions.get(own).map(|session| session.claims.len()),
            claims,
            ..Reply::default()
        }
    }
}

impl Inspect for OldClient {
    async fn read_all(&mut self) -> Result<Reply, StoreFailure> {
        self.read("", &[]).await
    }

    async fn remove(&mut self, _: &[u64], _: &str) -> Result<(), StoreFailure> {
        unreachable!("a driver never removes the claims of others")
    }
}

impl Store for OldClient {
    async fn write(&mut self, call: &SessionCall) -> Result<Reply, StoreFailure> {
        loop {
            let (mut document, tag) = self.get().await?;
            document.apply(call);
            let body = serde_json::to_vec(&document).unwrap();
            if self.0.put(Name::Marker, body, tag).await?.is_some() {
                return Ok(document.reply(&call.session));
            }
        }
    }

    async fn read(&mut self, session: &str, _: &[u64]) -> Result<Reply, StoreFailure> {
        let (document, _) = self.get().await?;
        Ok(document.reply(session))
    }

    async fn changed(&mut self, _: Duration, _: Duration) {
        sleep(up_to(0.03)).await;
    }

    fn reset(&mut self) {}
}

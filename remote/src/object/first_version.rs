//! The one object of version 1, and the marker that replaces it. Both are stored formats.
//!
//! Nothing adds a claim to that object any more. It is read to wait for its holders, to show them, and to
//! end their holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::layout::Name;
use super::leases::Heartbeat;
use super::queue::calendar_ms;
use super::storage::{Objects, Storage, Version};
use crate::retry::StoreFailure;
use crate::store::{Record, StoredClaim};

pub const FIRST_VERSION: u64 = 1;

/// What is in the place of the marker. A missing object reads as an empty list.
pub enum Found {
    Marker(Version<Marker>),
    List(Version<List>),
}

/// It states version 2, so clients of version 1 refuse it.
#[derive(Serialize, Deserialize)]
pub struct Marker {
    /// The last ticket of version 1.
    pub last_ticket: u64,
}

/// Every session of version 1, with its claims.
#[derive(Default, Serialize, Deserialize)]
pub struct List {
    pub last_ticket: u64,
    pub sessions: BTreeMap<String, Session>,
}

/// One process, and its claims by their ids.
#[derive(Serialize, Deserialize)]
pub struct Session {
    #[serde(flatten)]
    pub heartbeat: Heartbeat,
    claims: BTreeMap<u64, Claim>,
}

/// One claim, as the object stores it.
#[derive(Serialize, Deserialize)]
struct Claim {
    ticket: u64,
    since: Option<u64>,
    record: Record,
}

pub async fn read(storage: &Storage<impl Objects>) -> Result<Found, StoreFailure> {
    let Some(content) = storage.get(Name::Marker).await? else {
        return Ok(Found::List(Version::default()));
    };
    let tag = Some(content.tag.clone());
    let modified_ms = content.modified_ms;
    if storage.format_of(Name::Marker, &content)? != FIRST_VERSION {
        return Ok(Found::Marker(Version {
            document: storage.parse_current(Name::Marker, &content)?,
            tag,
            modified_ms,
        }));
    }
    let mut document: List = storage.parse(Name::Marker, &content)?;
    document.stamp(modified_ms);
    Ok(Found::List(Version {
        document,
        tag,
        modified_ms,
    }))
}

impl List {
    fn stamp(&mut self, modified_ms: u64) {
        for session in self.sessions.values_mut() {
            session.heartbeat.renewed.get_or_insert(modified_ms);
            for claim in session.claims.values_mut() {
                claim.since.get_or_insert(modified_ms);
            }
        }
    }

    /// Removes claims against their sessions' will.
    pub fn remove(&mut self, tickets: &[u64]) {
        for session in self.sessions.values_mut() {
            session
                .claims
                .retain(|_, claim| !tickets.contains(&claim.ticket));
        }
    }

    /// All claims, in the order of their tickets.
    pub fn claims(&self) -> Vec<StoredClaim> {
        let now_ms = calendar_ms();
        let mut all = Vec::new();
        for (session_id, session) in &self.sessions {
            for (id, claim) in &session.claims {
                all.push(StoredClaim {
                    ticket: claim.ticket,
                    session: session_id.clone(),
                    id: *id,
                    age_ms: now_ms.saturating_sub(claim.since.unwrap_or(now_ms)),
                    record: claim.record.clone(),
                });
            }
        }
        all.sort_by_key(|claim| claim.ticket);
        all
    }
}

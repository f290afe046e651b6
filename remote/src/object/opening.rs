//! What comes between a session's first heartbeat and its first claim.
//!
//! That heartbeat has proved that the objects of this version can be written. Next the store must show that
//! it honours conditions. Then the object of version 1 must be retired: once it has no live claim, a
//! conditional write puts a marker in its place. Older clients refuse the marker, so no key is ever held
//! in both versions. Until then, `keylatch status` and `unlock` work on the old object.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::{try_join, try_join3};
use keylatch::backend::ClaimRecord;
use tokio::time::sleep;

use super::first_version::{self, Found, List, Marker};
use super::layout::Name;
use super::leases::{Asked, Leases, Sighting};
use super::session::{Session, Table};
use super::storage::{Objects, PRECISION_MS, Race, Tag, Version};
use crate::retry::{Retries, StoreFailure, Verdict};
use crate::store::unsupported;

const OLDER_CLIENT: &str = "an older keylatch: the bucket changes format once none has a claim";

/// One session's way in.
struct Opening<'a, O> {
    table: &'a Table<O>,
    session: &'a Session,
    began: Duration,
    knows_server_time: bool,
    /// For the sessions of version 1.
    sightings: HashMap<String, Sighting>,
}

/// Returns the number that all tickets must be above. It fails only if the store refuses.
pub async fn open<O: Objects>(table: &Table<O>, session: &Session) -> Result<u64, StoreFailure> {
    let storage = &table.storage;
    let mut retries = Retries::after_answer(storage.ttl);
    let mut opening = Opening {
        table,
        session,
        began: storage.now(),
        knows_server_time: false,
        sightings: HashMap::new(),
    };
    loop {
        let sent = storage.now();
        let failure = match opening.step().await {
            Ok(Some(floor)) => return Ok(floor),
            Ok(None) => {
                retries.succeeded();
                continue;
            }
            Err(failure) => failure,
        };
        let verdict = retries.failed(failure.cause, sent, storage.now());
        if verdict == Verdict::GiveUp {
            return Err(failure);
        }
        (table.claims.borrow_mut()).failed(None, &failure.error, &verdict);
        sleep(retries.pause_left(storage.now())).await;
    }
}

impl<O: Objects> Opening<'_, O> {
    /// `None` if the marker was not there yet.
    async fn step(&mut self) -> Result<Option<u64>, StoreFailure> {
        let storage = &self.table.storage;
        if self.knows_server_time {
            let asked = Asked::now(storage);
            return match first_version::read(storage).await? {
                Found::Marker(marker) => Ok(Some(self.floor(&marker).await)),
                Found::List(list) => self.retire(list, asked).await.map(|()| None),
            };
        }
        let (found, _, ()) = try_join3(
            first_version::read(storage),
            self.session.read_lease(storage),
            self.check_conditions(),
        )
        .await?;
        self.knows_server_time = true;
        match found {
            Found::Marker(marker) => Ok(Some(self.floor(&marker).await)),
            Found::List(_) => Ok(None),
        }
    }

    /// Fails if a write on a false condition succeeds. Some stores ignore the condition.
    async fn check_conditions(&self) -> Result<(), StoreFailure> {
        if self.table.honours_conditions.get() {
            return Ok(());
        }
        let storage = &self.table.storage;
        let write_over = async |tag| {
            let mut version = Version::<Leases> {
                tag,
                ..Version::default()
            };
            let name = Name::lease_of(&self.session.id);
            storage.write(name, &mut version).await
        };
        let stale = Tag {
            e_tag: Some("\"00000000000000000000000000000000\"".into()),
            version: Some("1".into()),
        };
        if try_join(write_over(Some(stale)), write_over(None)).await? != (Race::Lost, Race::Lost) {
            let name = storage.objects.describe(Name::Marker);
            let why = format!("cannot lock in {name}: this store ignores conditional writes");
            return Err(unsupported(why).into());
        }
        self.table.honours_conditions.set(true);
        Ok(())
    }

    /// Replaces the list with the marker or, if it has a live claim, says so and waits a while.
    async fn retire(&mut self, mut list: Version<List>, asked: Asked) -> Result<(), StoreFailure> {
        let storage = &self.table.storage;
        list.document.sessions.retain(|id, session| {
            let sighting = self.sightings.entry(id.clone()).or_default();
            !sighting.shows_expiry(&session.heartbeat, asked, storage.now())
        });
        if let Some(claim) = list.document.claims().first() {
            let mut holder: ClaimRecord = claim.decode()?;
            holder.label = Some(OLDER_CLIENT.as_bytes().into());
            holder.call_site = None;
            self.table.claims.borrow_mut().hold_up_all(&holder);
            sleep(self.table.poll_interval(self.began)).await;
            return Ok(());
        }
        let mut marker = Version {
            document: Marker {
                last_ticket: list.document.last_ticket,
            },
            tag: list.tag,
            modified_ms: list.modified_ms,
        };
        if storage.write(Name::Marker, &mut marker).await? == Race::Lost {
            let error = self.table.keeps_changing(Name::Marker).error;
            (self.table.claims.borrow_mut()).failed(None, &error, &Verdict::KeepWaiting);
        }
        Ok(())
    }

    /// Tickets follow the server's clock, so that fences still rise after the objects are deleted. Those
    /// may have given tickets in the second in which this marker was made. So tickets start with the next
    /// second, and this waits until that has begun.
    async fn floor(&self, marker: &Version<Marker>) -> u64 {
        let start_ms = marker.modified_ms + PRECISION_MS;
        let early_ms = start_ms.saturating_sub(self.table.storage.server_ms());
        if early_ms > 0 {
            sleep(Duration::from_millis(early_ms.min(PRECISION_MS))).await;
        }
        marker.document.last_ticket.max(start_ms * 1000)
    }
}

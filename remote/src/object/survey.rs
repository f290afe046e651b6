//! Reading every claim in a bucket, and ending others' holds. Neither needs a session.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::first_version::{self, FIRST_VERSION, Found, List};
use super::layout::Name;
use super::leases::Leases;
use super::queue::{LARGEST_EMPTY, Queue, Standing, calendar_ms};
use super::storage::{Document, MOST_AT_ONCE, Objects, Race, Storage, Version};
use crate::retry::{Cause, StoreFailure};
use crate::store::StoredClaim;

/// The objects that have claims.
enum Occupied {
    FirstVersion(Version<List>),
    Queues(Vec<(Name, Version<Queue>)>),
}

/// A claim, put together from its parts.
struct Whole {
    claim: StoredClaim,
    is_behind: bool,
}

/// The claims of every live session, in an order in which a replay shows who holds.
pub async fn read_all(storage: &Storage<impl Objects>) -> Result<Vec<StoredClaim>, StoreFailure> {
    // Nobody may have written since a holder died, so this goes by this machine's clock.
    let now_ms = calendar_ms();
    let mut queues = match occupied(storage).await? {
        Occupied::Queues(queues) => queues,
        Occupied::FirstVersion(mut list) => {
            let sessions = &mut list.document.sessions;
            sessions.retain(|_, session| !session.heartbeat.has_expired_by(now_ms));
            return Ok(list.document.claims());
        }
    };
    let sessions_of = |queue: &Queue| queue.sessions_since(u64::MAX);
    let sessions = queues.iter().flat_map(|(_, at)| sessions_of(&at.document));
    let live = live_sessions(storage, sessions.collect(), now_ms).await?;

    let mut wholes = BTreeMap::new();
    for (_, version) in &mut queues {
        for dead in sessions_of(&version.document).difference(&live) {
            version.document.remove_session(dead);
        }
        for (part, standing) in version.document.turns()? {
            let whole = wholes.entry((part.session.clone(), part.id));
            let whole = whole
                .and_modify(|whole: &mut Whole| whole.add(&part))
                .or_insert(Whole {
                    claim: part,
                    is_behind: false,
                });
            whole.is_behind |= matches!(standing, Standing::Behind(_));
        }
    }
    let mut wholes = Vec::from_iter(wholes.into_values());
    wholes.sort_by_key(|whole| (whole.is_behind, whole.claim.ticket));
    Ok(wholes.into_iter().map(|whole| whole.claim).collect())
}

impl Whole {
    fn add(&mut self, part: &StoredClaim) {
        self.claim.record.keys.extend_from_slice(&part.record.keys);
        self.claim.ticket = self.claim.ticket.max(part.ticket);
        self.claim.age_ms = self.claim.age_ms.max(part.age_ms);
    }
}

/// Ends the claims with these tickets. After a failure it can be called again.
pub async fn remove(
    storage: &Storage<impl Objects>,
    tickets: &[u64],
    by: &str,
) -> Result<(), StoreFailure> {
    let must_win = |name, race| match race {
        Race::Won => Ok(()),
        Race::Lost => {
            let why = format!("{} keeps changing", storage.objects.describe(name));
            Err(StoreFailure::new(Cause::Busy, why))
        }
    };
    let queues = match occupied(storage).await? {
        Occupied::Queues(queues) => queues,
        Occupied::FirstVersion(mut list) => {
            list.document.remove(tickets);
            let race = storage.write_as(FIRST_VERSION, Name::Marker, &mut list);
            return must_win(Name::Marker, race.await?);
        }
    };
    let end_in = async |(name, mut version): (Name, Version<Queue>)| {
        version.document.end(tickets, by);
        if !version.document.is_changed {
            return Ok(());
        }
        must_win(name, storage.write(name, &mut version).await?)
    };
    let ending = stream::iter(queues).map(end_in);
    ending.buffer_unordered(MOST_AT_ONCE).try_collect().await
}

async fn occupied(storage: &Storage<impl Objects>) -> Result<Occupied, StoreFailure> {
    let (found, listing) = join(first_version::read(storage), storage.list_queues()).await;
    if let Found::List(list) = found?
        && list.tag.is_some()
    {
        return Ok(Occupied::FirstVersion(list));
    }
    let with_claims = listing?
        .into_iter()
        .filter(|(_, size)| *size > LARGEST_EMPTY);
    let names = with_claims.map(|(shard, _)| Name::Queue(shard));
    Ok(Occupied::Queues(read_each(storage, names).await?))
}

async fn live_sessions(
    storage: &Storage<impl Objects>,
    sessions: BTreeSet<String>,
    now_ms: u64,
) -> Result<BTreeSet<String>, StoreFailure> {
    let names = BTreeSet::from_iter(sessions.iter().map(|session| Name::lease_of(session)));
    let mut live = BTreeSet::new();
    for (_, version) in read_each::<Leases>(storage, names).await? {
        for (session, heartbeat) in version.document.sessions {
            if !heartbeat.has_expired_by(now_ms) {
                live.insert(session);
            }
        }
    }
    Ok(live)
}

async fn read_each<T: Document>(
    storage: &Storage<impl Objects>,
    names: impl IntoIterator<Item = Name>,
) -> Result<Vec<(Name, Version<T>)>, StoreFailure> {
    let read = async |name| Ok((name, storage.read(name).await?));
    let reading = stream::iter(names).map(read);
    reading.buffer_unordered(MOST_AT_ONCE).try_collect().await
}

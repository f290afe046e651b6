//! The [`Store`] on object storage: read the object, change it, and write it back unless it has changed.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use keylatch::backend::BackendError;
use object_store::{PutMode, UpdateVersion};
use serde::Deserialize;
use tokio::time::sleep;
use url::Url;

use super::bucket::Bucket;
use super::crowd::Crowd;
use super::document::{Document, PRECISION_MS, Session};
use crate::retry::{Cause, Failure};
use crate::store::{Call, Reply, Store, StoredClaim, check_version, refused, unsupported};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// A list of claims in a bucket.
pub struct Object {
    bucket: Bucket,
    crowd: Crowd,
    /// The version that was last read or written.
    known: Option<Version>,
    honours_conditions: bool,
    /// The tag of a new object, and when this process first saw it.
    new_object: Option<(UpdateVersion, Instant)>,
}

/// The object at one moment.
struct Version {
    document: Document,
    tag: UpdateVersion,
    /// The server's time is at least this.
    modified_ms: u64,
}

impl Object {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        Ok(Self {
            bucket: Bucket::new(url)?,
            crowd: Crowd::default(),
            known: None,
            honours_conditions: false,
            new_object: None,
        })
    }

    pub fn place_name(&self) -> String {
        self.bucket.place_name()
    }

    async fn get(&mut self) -> Result<Option<Version>, Failure> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let Some(content) = self.bucket.get().await? else {
            return Ok(None);
        };
        let name = &self.bucket.name;
        let damaged = |error| {
            unsupported(format!(
                "{name} is not a list of keylatch's claims: {error}"
            ))
        };
        let header: Header = serde_json::from_slice(&content.bytes).map_err(damaged)?;
        check_version(name, header.version)?;
        let mut document: Document = serde_json::from_slice(&content.bytes).map_err(damaged)?;
        document.stamp(content.modified_ms);
        self.crowd.observe(&document);
        Ok(Some(Version {
            document,
            tag: content.tag,
            modified_ms: content.modified_ms,
        }))
    }

    /// Writes the object on a condition. Returns its new tag, or `None` if the condition did not hold.
    async fn put(
        &mut self,
        document: &Document,
        mode: PutMode,
    ) -> Result<Option<UpdateVersion>, Failure> {
        let body = serde_json::to_vec(document).map_err(|error| refused(error.to_string()))?;
        self.bucket.put(body.into(), mode).await
    }

    /// The current version. It creates the object if need be, and checks once that the store can lock.
    async fn get_or_create(&mut self) -> Result<Version, Failure> {
        let version = match self.get().await? {
            Some(version) => version,
            None => self.create().await?,
        };
        if !self.honours_conditions {
            let e_tag = Some("\"00000000000000000000000000000000\"".into());
            let stale = UpdateVersion {
                e_tag,
                version: Some("1".into()),
            };
            self.check_refuses(&version.document, PutMode::Update(stale))
                .await?;
            self.honours_conditions = true;
        }
        Ok(version)
    }

    async fn create(&mut self) -> Result<Version, Failure> {
        self.put(&Document::empty(), PutMode::Create).await?;
        let Some(version) = self.get().await? else {
            let why = format!("{} could not be created", self.bucket.name);
            return Err(Failure::new(Cause::NoConnection, why));
        };
        self.check_refuses(&version.document, PutMode::Create)
            .await?;
        Ok(version)
    }

    /// Fails if a write on a false condition succeeds. Some stores ignore the condition.
    async fn check_refuses(
        &mut self,
        document: &Document,
        false_condition: PutMode,
    ) -> Result<(), Failure> {
        if self.put(document, false_condition).await?.is_none() {
            return Ok(());
        }
        let name = &self.bucket.name;
        let why = format!("cannot lock in {name}: this store ignores conditional writes");
        Err(unsupported(why).into())
    }

    /// Waits until the second in which a new object was created is over. The wait is remembered, so
    /// a call that is given up and made again does not start it afresh.
    async fn outwait_creation(&mut self, version: &Version) {
        let first_seen = match &self.new_object {
            Some((tag, first_seen)) if *tag == version.tag => *first_seen,
            _ => Instant::now(),
        };
        self.new_object = Some((version.tag.clone(), first_seen));
        sleep(Duration::from_millis(PRECISION_MS).saturating_sub(first_seen.elapsed())).await;
    }

    /// Writes a call once. `None` if someone else wrote first.
    async fn try_write(&mut self, call: &Call) -> Result<Option<Reply>, Failure> {
        let may_be_current = self.honours_conditions && self.crowd.rivals(&call.session) == 0;
        let mut version = match self.known.take() {
            Some(version) if may_be_current => version,
            _ => self.get_or_create().await?,
        };
        if version.document.is_new() {
            self.outwait_creation(&version).await;
        }
        self.remove_expired(&mut version);
        let applied = version.document.apply(call);
        let sent = Instant::now();
        let if_unchanged = PutMode::Update(version.tag);
        let Some(tag) = self.put(&version.document, if_unchanged).await? else {
            return Ok(None);
        };
        self.crowd.wrote(sent);
        version.tag = tag;
        let mut reply = self.reply(&version, &call.session, &call.watched);
        reply.is_full = applied.is_full;
        reply.own_ids = applied.own_ids;
        self.known = Some(version);
        Ok(Some(reply))
    }

    /// Writes a call, again and again until no one else has written first.
    async fn write_in_turn(&mut self, call: &Call) -> Result<Reply, Failure> {
        for lost_races in 0_u32.. {
            let start = Instant::now();
            if let Some(reply) = self.try_write(call).await? {
                return Ok(reply);
            }
            // The first lost race may only mean that what was known was old.
            let spread = lost_races.min(1 + self.crowd.rivals(&call.session) / 4);
            sleep((spread * start.elapsed()).mul_f64(fastrand::f64())).await;
        }
        Err(Failure::silence())
    }

    /// How long until a session expires.
    fn time_left(&self, version: &Version, id: &str, session: &Session) -> Duration {
        if session.has_expired_by(version.modified_ms) {
            return Duration::ZERO;
        }
        Duration::from_millis(session.lease_ms)
            .saturating_sub(self.crowd.silent_for(id, session.sequence))
    }

    fn remove_expired(&self, version: &mut Version) {
        let mut sessions = std::mem::take(&mut version.document.sessions);
        sessions.retain(|id, session| !self.time_left(version, id, session).is_zero());
        version.document.sessions = sessions;
    }

    fn reply(&self, version: &Version, session: &str, watched: &[u64]) -> Reply {
        let sessions = &version.document.sessions;
        let claims = claims_that_matter(&version.document, session, watched);
        let others = claims.iter().filter(|claim| claim.session != session);
        let time_left = |claim: &StoredClaim| {
            self.time_left(version, &claim.session, &sessions[&claim.session])
        };
        let expiry = others.map(time_left).min();
        Reply {
            own_claims: sessions.get(session).map(Session::claim_count),
            expiry_in_ms: expiry.map(|left| left.as_millis() as u64),
            claims,
            ..Reply::default()
        }
    }
}

/// The watched claims, and the earlier ones that can hold them up, directly or through each other.
fn claims_that_matter(document: &Document, session: &str, watched: &[u64]) -> Vec<StoredClaim> {
    if watched.is_empty() {
        return Vec::new();
    }
    let watched = HashSet::<&u64>::from_iter(watched);
    let mut keys = HashSet::new();
    let mut claims = Vec::new();
    for claim in document.claims(now_ms()).into_iter().rev() {
        let is_watched = claim.session == session && watched.contains(&claim.id);
        if is_watched || claim.record.keys.iter().any(|key| keys.contains(key)) {
            keys.extend(claim.record.keys.iter().cloned());
            claims.push(claim);
        }
    }
    claims.reverse();
    claims
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

impl Store for Object {
    async fn write(&mut self, call: &Call) -> Result<Reply, Failure> {
        let longest_pause = SLOWEST_POLL.min(Duration::from_millis(call.lease_ms) / 20);
        let pause = self.crowd.pause_before_write(&call.session);
        sleep(pause.min(longest_pause)).await;
        let first = self.write_in_turn(call).await?;
        if first.expiry_in_ms.is_none() || call.add.is_empty() {
            return Ok(first);
        }
        // Only a write shows the server's time, and by that a holder in the way may be long dead.
        let mut reply = self.read(&call.session, &call.watched).await?;
        if reply.expiry_in_ms == Some(0) {
            reply = self.write_in_turn(call).await?;
        }
        reply.is_full = first.is_full;
        reply.own_ids = reply.own_ids.or(first.own_ids);
        Ok(reply)
    }

    async fn read(&mut self, session: &str, watched: &[u64]) -> Result<Reply, Failure> {
        self.known = self.get().await?;
        let Some(version) = &self.known else {
            return Ok(Reply::default());
        };
        Ok(self.reply(version, session, watched))
    }

    async fn read_all(&mut self) -> Result<Reply, Failure> {
        let Some(mut version) = self.get().await? else {
            return Ok(Reply::default());
        };
        // Nobody may have written since a holder died. This machine's clock is good enough to report by.
        version.modified_ms = version.modified_ms.max(now_ms());
        self.remove_expired(&mut version);
        Ok(Reply {
            claims: version.document.claims(now_ms()),
            ..Reply::default()
        })
    }

    async fn remove(&mut self, tickets: &[u64]) -> Result<(), Failure> {
        let Some(mut version) = self.get().await? else {
            return Ok(());
        };
        version.document.remove(tickets);
        let if_unchanged = PutMode::Update(version.tag);
        if self.put(&version.document, if_unchanged).await?.is_none() {
            let why = format!("{} keeps changing", self.bucket.name);
            return Err(Failure::new(Cause::Busy, why));
        }
        Ok(())
    }

    async fn changed(&mut self, waited: Duration, ttl: Duration) {
        let interval = (waited / 8).clamp(FIRST_POLL, SLOWEST_POLL.min(ttl / 20));
        sleep(interval.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
    }

    fn reset(&mut self) {
        self.known = None;
    }
}

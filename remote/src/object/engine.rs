//! Reading the object, and replacing it only if nobody else has meanwhile.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use keylatch::backend::BackendError;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use serde::Deserialize;
use tokio::time::sleep;
use url::Url;

use super::document::{Document, PRECISION_MS};
use super::{azure, s3};
use crate::store::{
    Call, Reply, Store, StoredClaim, check_version, refused, unreachable, unsupported, with_causes,
};

const FILE_NAME: &str = "keylatch.locks.json";
const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

pub struct Object {
    client: Arc<dyn ObjectStore>,
    path: Path,
    /// What to call it in a message.
    name: String,
    /// The endpoint or the account, if the settings name one.
    service: String,
    /// The version that was last read or written.
    known: Option<Version>,
    /// When each session's sequence number was first seen. A lease later it has expired, whatever the
    /// server's clock says.
    seen: HashMap<String, (u64, Instant)>,
    honours_conditions: bool,
    /// The ETag of a new object, and when this process first saw it.
    new_object: Option<(Option<String>, Instant)>,
}

struct Version {
    document: Document,
    e_tag: Option<String>,
    /// The server's time is at least this.
    modified_ms: u64,
}

impl Object {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        let scheme = url.scheme();
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(refused(format!(
                "an {scheme}:// URL has only a bucket and a prefix; credentials come from the environment"
            )));
        }
        let bucket = url.host_str().ok_or_else(|| {
            refused(format!("the URL names no bucket, as in {scheme}://team-state/keylatch"))
        })?;
        let prefix = Path::from_url_path(url.path()).map_err(|error| refused(error.to_string()))?;
        // A call is repeated by reading again, never by sending the same write twice.
        let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let client = if scheme == "s3" {
            s3::client(bucket, no_retries)
        } else {
            azure::client(bucket, no_retries)
        };
        let path = prefix.join(FILE_NAME);
        let name = format!("{scheme}://{bucket}/{path}");
        let (client, service) =
            client.map_err(|why| refused(format!("cannot lock in {name}: {why}")))?;
        Ok(Self {
            client,
            path,
            name,
            service,
            known: None,
            seen: HashMap::new(),
            honours_conditions: false,
            new_object: None,
        })
    }

    /// The object, and the service that has it. Two services can have buckets of one name.
    pub fn place_name(&self) -> String {
        format!("{} at {}", self.name, self.service)
    }

    async fn get(&mut self) -> Result<Option<Version>, BackendError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let result = match self.client.get(&self.path).await {
            Err(error @ Error::NotFound { .. }) if !lacks_bucket(&error) => return Ok(None),
            result => result.map_err(|error| self.explain(&error))?,
        };
        let (e_tag, modified_ms) =
            (result.meta.e_tag.clone(), result.meta.last_modified.timestamp_millis().max(0) as u64);
        let bytes = result.bytes().await.map_err(|error| self.explain(&error))?;
        let damaged = |error| {
            unsupported(format!("{} is not a list of keylatch's claims: {error}", self.name))
        };
        check_version(
            &self.name,
            serde_json::from_slice::<Header>(&bytes).map_err(damaged)?.version,
        )?;
        let mut document: Document = serde_json::from_slice(&bytes).map_err(damaged)?;
        document.stamp(modified_ms);
        self.seen.retain(|id, (sequence, _)| {
            document.sessions.get(id).is_some_and(|session| session.sequence == *sequence)
        });
        for (id, session) in &document.sessions {
            self.seen.entry(id.clone()).or_insert_with(|| (session.sequence, Instant::now()));
        }
        Ok(Some(Version { document, e_tag, modified_ms }))
    }

    /// The new ETag, or `None` if the condition did not hold.
    async fn put(
        &self,
        document: &Document,
        mode: PutMode,
    ) -> Result<Option<Option<String>>, BackendError> {
        let body = serde_json::to_vec(document).map_err(|error| refused(error.to_string()))?;
        match self.client.put_opts(&self.path, body.into(), mode.into()).await {
            Ok(result) => Ok(Some(result.e_tag)),
            Err(error) if lacks_bucket(&error) => Err(self.explain(&error)),
            Err(
                Error::Precondition { .. } | Error::AlreadyExists { .. } | Error::NotFound { .. },
            ) => Ok(None),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// The current version. It creates the object if need be, and checks once that the store can lock.
    async fn prepare(&mut self) -> Result<Version, BackendError> {
        let (version, is_new) = match self.get().await? {
            Some(version) => (version, false),
            None => {
                self.put(&Document::empty(), PutMode::Create).await?;
                (
                    self.get().await?.ok_or_else(|| {
                        unreachable(format!("{} could not be created", self.name))
                    })?,
                    true,
                )
            }
        };
        // Some stores accept a conditional write and ignore its condition.
        let stale = if_match(Some("\"00000000000000000000000000000000\"".into()));
        for mode in [(!self.honours_conditions).then_some(stale), is_new.then_some(PutMode::Create)]
            .into_iter()
            .flatten()
        {
            if self.put(&version.document, mode).await?.is_some() {
                return Err(unsupported(format!(
                    "cannot lock in {}: this store ignores conditional writes",
                    self.name
                )));
            }
        }
        self.honours_conditions = true;
        Ok(version)
    }

    /// Waits until the second in which a new object was created is over. The wait is remembered, so
    /// a call that is given up and made again does not start it afresh.
    async fn outwait_creation(&mut self, version: &Version) {
        self.new_object.take_if(|(e_tag, _)| *e_tag != version.e_tag);
        let (_, first_seen) =
            self.new_object.get_or_insert_with(|| (version.e_tag.clone(), Instant::now()));
        sleep(Duration::from_millis(PRECISION_MS).saturating_sub(first_seen.elapsed())).await;
    }

    /// How long each session has left.
    fn time_left<'a>(
        &'a self,
        version: &'a Version,
    ) -> impl Iterator<Item = (&'a String, Duration)> {
        version.document.sessions.iter().map(|(id, session)| {
            let silent_for = self
                .seen
                .get(id)
                .filter(|(sequence, _)| *sequence == session.sequence)
                .map(|(_, since)| since.elapsed());
            let left = Duration::from_millis(session.lease_ms)
                .saturating_sub(silent_for.unwrap_or_default());
            (id, if session.has_expired_by(version.modified_ms) { Duration::ZERO } else { left })
        })
    }

    fn remove_expired(&self, version: &mut Version) {
        let expired = HashSet::<String>::from_iter(
            self.time_left(version).filter(|(_, left)| left.is_zero()).map(|(id, _)| id.clone()),
        );
        version.document.sessions.retain(|id, _| !expired.contains(id));
    }

    fn reply(&self, version: &Version, session: &str, watched: &[u64]) -> Reply {
        let own_claims =
            version.document.sessions.get(session).map(|session| session.claim_count());
        if watched.is_empty() {
            return Reply { own_claims, ..Reply::default() };
        }
        // Newest first, since only an earlier claim can hold up a later one.
        let (mut claims, mut keys) = (version.document.claims(now_ms()), HashSet::new());
        let watched = HashSet::<&u64>::from_iter(watched);
        claims.reverse();
        claims.retain(|claim| {
            let matters = (claim.session == session && watched.contains(&claim.id))
                || claim.record.keys.iter().any(|key| keys.contains(key));
            keys.extend(claim.record.keys.iter().filter(|_| matters).cloned());
            matters
        });
        claims.reverse();
        let others = HashSet::<&String>::from_iter(
            claims.iter().map(|claim| &claim.session).filter(|id| *id != session),
        );
        let expiry = self
            .time_left(version)
            .filter(|(id, _)| others.contains(id))
            .map(|(_, left)| left)
            .min();
        Reply {
            own_claims,
            expiry_in_ms: expiry.map(|left| left.as_millis() as u64),
            claims,
            ..Reply::default()
        }
    }

    fn explain(&self, error: &Error) -> BackendError {
        // A query can hold a signature.
        let cause = with_causes(error);
        let words = cause.split_whitespace().map(|word| {
            if word.contains("://") { word.split('?').next().unwrap_or(word) } else { word }
        });
        // An error's body can repeat the request that was signed, with its token.
        let cause = Vec::from_iter(words).join(" ");
        let message = format!(
            "cannot lock in {}: {}",
            self.name,
            cause.split("</Message>").next().unwrap_or_default()
        );
        match error {
            _ if message.contains("501 Not Implemented") => {
                unsupported(format!("{message}; the store needs conditional writes"))
            }
            Error::Generic { .. }
                if !["400 Bad Request", "BadScheme", "redirect", "credential"]
                    .iter()
                    .any(|sign| message.contains(sign)) =>
            {
                unreachable(message)
            }
            _ => refused(message),
        }
    }
}

fn lacks_bucket(error: &Error) -> bool {
    ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| with_causes(error).contains(code))
}

fn if_match(e_tag: Option<String>) -> PutMode {
    PutMode::Update(UpdateVersion { e_tag, version: None })
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Store for Object {
    async fn write(&mut self, call: &Call) -> Result<Reply, BackendError> {
        let (mut conflicts, mut has_read_time) = (0, false);
        loop {
            let start = Instant::now();
            let mut version = match self.known.take().filter(|_| self.honours_conditions) {
                Some(version) => version,
                None => self.prepare().await?,
            };
            if version.document.is_new() {
                self.outwait_creation(&version).await;
            }
            self.remove_expired(&mut version);
            let is_full = version.document.apply(call);
            let Some(e_tag) = self.put(&version.document, if_match(version.e_tag.take())).await?
            else {
                // The first conflict may only mean that what was known was old.
                sleep(
                    start
                        .elapsed()
                        .mul_f64(fastrand::f64() * f64::from((1 << conflicts.min(4)) - 1)),
                )
                .await;
                conflicts += 1;
                continue;
            };
            version.e_tag = e_tag;
            let reply = Reply { is_full, ..self.reply(&version, &call.session, &call.watched) };
            self.known = Some(version);
            // Only a write shows the server's time, and by that a holder in the way may be long dead.
            if reply.expiry_in_ms.is_some()
                && !call.add.is_empty()
                && !std::mem::replace(&mut has_read_time, true)
            {
                let later = self.read(&call.session, &call.watched).await?;
                if later.expiry_in_ms == Some(0) {
                    continue;
                }
                return Ok(Reply { is_full, ..later });
            }
            return Ok(reply);
        }
    }

    async fn read(&mut self, session: &str, watched: &[u64]) -> Result<Reply, BackendError> {
        self.known = self.get().await?;
        Ok(self
            .known
            .as_ref()
            .map(|version| self.reply(version, session, watched))
            .unwrap_or_default())
    }

    async fn read_all(&mut self) -> Result<Vec<StoredClaim>, BackendError> {
        let Some(mut version) = self.get().await? else { return Ok(Vec::new()) };
        // Nobody may have written since a holder died. This machine's clock is good enough to report by.
        version.modified_ms = version.modified_ms.max(now_ms());
        self.remove_expired(&mut version);
        Ok(version.document.claims(now_ms()))
    }

    async fn changed(&mut self, waited: Duration, ttl: Duration) {
        sleep(
            (waited / 8)
                .clamp(FIRST_POLL, SLOWEST_POLL.min(ttl / 20))
                .mul_f64(0.75 + fastrand::f64() / 4.0),
        )
        .await;
    }

    fn reset(&mut self) {
        self.known = None;
    }
}

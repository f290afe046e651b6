//! Documents in a bucket: reading one, and replacing it unless it has changed.

use std::cell::Cell;
use std::time::Duration;

use keylatch::backend::BackendError;
use object_store::UpdateVersion;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::layout::{Name, Shard, VERSION};
use crate::engine::Clock;
use crate::retry::{StoreFailure, time_limit};
use crate::store::{check_version, refused, unsupported};

/// The server gives times in whole seconds, so an event may be this much later than its time says.
pub const PRECISION_MS: u64 = 1000;

/// The most requests for queues that one process has in flight.
pub const MOST_AT_ONCE: usize = 32;

/// An object's ETag or, on Google, its generation.
pub type Tag = UpdateVersion;

/// A bucket. Its caller makes many requests at once, and may drop any of them halfway.
pub trait Objects: Send + 'static {
    /// `None` if there is no such object.
    fn get(&self, name: Name) -> impl Future<Output = Result<Option<Content>, StoreFailure>>;

    /// Writes an object if it has the tag `over` or, with none, if it is missing. Returns its new tag,
    /// or `None` if the condition did not hold.
    fn put(
        &self,
        name: Name,
        body: Vec<u8>,
        over: Option<Tag>,
    ) -> impl Future<Output = Result<Option<Tag>, StoreFailure>>;

    /// The queues that exist, each with its size in bytes.
    fn list_queues(&self) -> impl Future<Output = Result<Vec<(Shard, u64)>, StoreFailure>>;

    /// What to call an object in a message.
    fn describe(&self, name: Name) -> String;
}

/// An object, as it was read.
#[derive(Clone)]
pub struct Content {
    pub bytes: Vec<u8>,
    pub tag: Tag,
    pub modified_ms: u64,
}

/// What an object of this version holds. A missing object reads as the default.
pub trait Document: Serialize + DeserializeOwned + Default {
    /// Fills in the times that its writer left open. A writer cannot know the server's time of its own
    /// write, so it leaves that to the next one, which has read it as `Last-Modified`.
    fn stamp(&mut self, modified_ms: u64);
}

/// A document at one moment.
#[derive(Default)]
pub struct Version<T> {
    pub document: T,
    /// `None` if the object is missing.
    pub tag: Option<Tag>,
    pub modified_ms: u64,
}

/// How a conditional write ended.
#[derive(PartialEq)]
pub enum Race {
    Won,
    Lost,
}

/// One process's way to a bucket's documents.
pub struct Storage<O> {
    pub objects: O,
    pub ttl: Duration,
    clock: Clock,
    has_answered: Cell<bool>,
    /// A time that the server had reached, in milliseconds, and by when on this machine's clock.
    server_time: Cell<Option<(u64, Duration)>>,
}

impl<O: Objects> Storage<O> {
    pub fn new(objects: O, ttl: Duration, clock: Clock) -> Self {
        Self {
            objects,
            ttl,
            clock,
            has_answered: Cell::new(false),
            server_time: Cell::new(None),
        }
    }

    pub fn now(&self) -> Duration {
        (self.clock)()
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.get()
    }

    /// The server's time is at least this. Each heartbeat sets it anew, so clocks have no time to drift.
    pub fn server_ms(&self) -> u64 {
        let since = |seen| self.now().saturating_sub(seen).as_millis() as u64;
        self.server_time
            .get()
            .map_or(0, |(server_ms, seen)| server_ms + since(seen))
    }

    pub fn set_server_time(&self, server_ms: u64, seen: Duration) {
        self.server_time.set(Some((server_ms, seen)));
    }

    pub async fn get(&self, name: Name) -> Result<Option<Content>, StoreFailure> {
        self.in_time(self.objects.get(name)).await
    }

    pub async fn list_queues(&self) -> Result<Vec<(Shard, u64)>, StoreFailure> {
        // A listing takes far longer than a read, and no lease waits for it.
        within(time_limit(Duration::MAX, true), self.objects.list_queues()).await
    }

    pub async fn read<T: Document>(&self, name: Name) -> Result<Version<T>, StoreFailure> {
        let Some(content) = self.get(name).await? else {
            return Ok(Version::default());
        };
        let mut document: T = self.parse_current(name, &content)?;
        document.stamp(content.modified_ms);
        Ok(Version {
            document,
            tag: Some(content.tag),
            modified_ms: content.modified_ms,
        })
    }

    /// Writes a version back, unless someone else has written since it was read.
    pub async fn write<T: Serialize>(
        &self,
        name: Name,
        version: &mut Version<T>,
    ) -> Result<Race, StoreFailure> {
        self.write_as(VERSION, name, version).await
    }

    /// [`Self::write`], in any version of the format.
    pub async fn write_as<T: Serialize>(
        &self,
        format: u64,
        name: Name,
        version: &mut Version<T>,
    ) -> Result<Race, StoreFailure> {
        #[derive(Serialize)]
        struct Envelope<'a, T> {
            version: u64,
            /// An ETag is a hash of the content, which must therefore never repeat.
            nonce: String,
            #[serde(flatten)]
            document: &'a T,
        }
        let envelope = Envelope {
            version: format,
            nonce: format!("{:08x}-{:08x}", fastrand::u32(..), fastrand::u32(..)),
            document: &version.document,
        };
        let body = serde_json::to_vec(&envelope).map_err(|error| refused(error.to_string()))?;
        let put = self.objects.put(name, body, version.tag.clone());
        let Some(tag) = self.in_time(put).await? else {
            return Ok(Race::Lost);
        };
        version.tag = Some(tag);
        Ok(Race::Won)
    }

    /// The version of the format that an object states.
    pub fn format_of(&self, name: Name, content: &Content) -> Result<u64, BackendError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        Ok(self.parse::<Header>(name, content)?.version)
    }

    /// Fails on an object of another version.
    pub fn parse_current<T: DeserializeOwned>(
        &self,
        name: Name,
        content: &Content,
    ) -> Result<T, BackendError> {
        let found = self.format_of(name, content)?;
        check_version(&self.objects.describe(name), found, VERSION)?;
        self.parse(name, content)
    }

    pub fn parse<T: DeserializeOwned>(
        &self,
        name: Name,
        content: &Content,
    ) -> Result<T, BackendError> {
        serde_json::from_slice(&content.bytes).map_err(|error| {
            let name = self.objects.describe(name);
            unsupported(format!(
                "{name} is not a list of keylatch's claims: {error}"
            ))
        })
    }

    /// The limit is for one request. So a lost race is an answer, and never counts as silence.
    async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, StoreFailure>>,
    ) -> Result<T, StoreFailure> {
        let answer = within(time_limit(self.ttl, self.has_answered()), request).await?;
        self.has_answered.set(true);
        Ok(answer)
    }
}

async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, StoreFailure>>,
) -> Result<T, StoreFailure> {
    let outcome = tokio::time::timeout(limit, request).await;
    outcome.unwrap_or_else(|_| Err(StoreFailure::silence()))
}

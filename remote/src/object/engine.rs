//! A bucket as the rest of the crate uses it.

use std::time::Duration;

use keylatch::backend::BackendError;
use keylatch::raw::lease_clock;
use url::Url;

use super::bucket::Bucket;
use super::storage::{Objects, Storage};
use super::{driver, survey};
use crate::engine::{Engine, Wiring};
use crate::retry::StoreFailure;
use crate::store::{Inspect, Reply};

/// The claims in a bucket.
pub struct Object<O = Bucket> {
    pub bucket: O,
}

impl Object {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        Ok(Self {
            bucket: Bucket::new(url)?,
        })
    }

    pub fn place_name(&self) -> String {
        self.bucket.place_name()
    }
}

impl<O: Objects> Engine for Object<O> {
    async fn run(self, wiring: Wiring) {
        driver::run(self.bucket, wiring).await;
    }
}

impl<O: Objects + Clone> Object<O> {
    /// For calls that have no lease to keep.
    fn storage(&self) -> Storage<O> {
        Storage::new(self.bucket.clone(), Duration::MAX, lease_clock)
    }
}

impl<O: Objects + Clone> Inspect for Object<O> {
    async fn read_all(&mut self) -> Result<Reply, StoreFailure> {
        Ok(Reply {
            claims: survey::read_all(&self.storage()).await?,
            ..Reply::default()
        })
    }

    async fn remove(&mut self, tickets: &[u64], by: &str) -> Result<(), StoreFailure> {
        survey::remove(&self.storage(), tickets, by).await
    }
}

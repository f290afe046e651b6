//! A bucket in memory, with conditional writes and a clock of whole seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::network::{Network, now};
use crate::object::{Content, Name, Objects, Shard, Tag};
use crate::retry::{Cause, StoreFailure};

/// The server's time when a run begins, in seconds.
const EPOCH: u64 = 1_800_000_000;

/// The objects, each with the time of its last write.
#[derive(Default)]
pub struct Bucket {
    objects: BTreeMap<Name, (Content, Duration)>,
    generation: u64,
    /// Google takes one write a second to an object.
    pub least_write_interval: Duration,
}

impl Bucket {
    pub fn get(&self, name: Name) -> Option<Content> {
        let (content, _) = self.objects.get(&name)?;
        Some(content.clone())
    }

    pub fn put(
        &mut self,
        name: Name,
        bytes: &[u8],
        over: Option<&Tag>,
    ) -> Result<Option<Tag>, StoreFailure> {
        let current = self.objects.get(&name);
        if current.map(|(content, _)| &content.tag) != over {
            return Ok(None);
        }
        if current.is_some_and(|(_, written)| now() < *written + self.least_write_interval) {
            return Err(StoreFailure::new(
                Cause::of_http_status(429, "SlowDown"),
                "429",
            ));
        }
        self.generation += 1;
        let tag = Tag {
            e_tag: Some(self.generation.to_string()),
            version: None,
        };
        let content = Content {
            bytes: bytes.into(),
            tag: tag.clone(),
            modified_ms: (EPOCH + now().as_secs()) * 1000,
        };
        self.objects.insert(name, (content, now()));
        Ok(Some(tag))
    }

    fn queues(&self) -> Vec<(Shard, u64)> {
        let mut queues = Vec::new();
        for (name, (content, _)) in &self.objects {
            if let Name::Queue(shard) = name {
                queues.push((*shard, content.bytes.len() as u64));
            }
        }
        queues
    }
}

impl Objects for Network<Bucket> {
    async fn get(&self, name: Name) -> Result<Option<Content>, StoreFailure> {
        self.call(move |bucket| bucket.get(name)).await
    }

    async fn put(
        &self,
        name: Name,
        body: Vec<u8>,
        over: Option<Tag>,
    ) -> Result<Option<Tag>, StoreFailure> {
        let put = move |bucket: &mut Bucket| bucket.put(name, &body, over.as_ref());
        self.call(put).await?
    }

    async fn list_queues(&self) -> Result<Vec<(Shard, u64)>, StoreFailure> {
        self.call(|bucket| bucket.queues()).await
    }

    fn describe(&self, name: Name) -> String {
        name.to_string()
    }
}

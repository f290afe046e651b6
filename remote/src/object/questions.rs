//! Those who wait for a table's releases, or for a snapshot that shows its earlier calls.

use std::collections::VecDeque;
use std::time::Duration;

use keylatch::backend::QueryReply;
use keylatch::raw::{FLUSH_TIME, answer_time};

use super::claims::{Claims, Mark};
use super::storage::{Objects, Storage};
use super::survey;
use crate::retry::{Retries, patiently};
use crate::store::replay;

/// A query that has spent its time on the earlier calls still gets this long to read.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// The flushes and the queries, each in order of arrival.
#[derive(Default)]
pub struct Questions {
    flushes: VecDeque<Question<Box<dyn FnOnce() + Send>>>,
    queries: VecDeque<Question<QueryReply>>,
}

/// One flush or query.
pub struct Question<Reply> {
    /// The calls that came before it.
    mark: Mark,
    give_up_at: Duration,
    reply: Reply,
}

impl Questions {
    pub fn add_flush(&mut self, reply: Box<dyn FnOnce() + Send>, mark: Mark, now: Duration) {
        self.flushes.push_back(Question {
            mark,
            give_up_at: now + FLUSH_TIME,
            reply,
        });
    }

    pub fn add_query(&mut self, reply: QueryReply, mark: Mark, now: Duration) {
        self.queries.push_back(Question {
            mark,
            give_up_at: now + answer_time(Duration::ZERO),
            reply,
        });
    }

    /// When the first of them stops waiting for the earlier calls.
    pub fn next_time(&self, now: Duration) -> Option<Duration> {
        let flush = self.flushes.front().map(|flush| flush.give_up_at);
        let query = self.queries.front().map(|query| query.give_up_at);
        flush.into_iter().chain(query).filter(|at| *at > now).min()
    }

    pub fn finish_flushes(&mut self, claims: &Claims, now: Duration) {
        let has_released = claims.has_released();
        let is_over = |flush: &mut Question<_>| has_released(flush.mark) || flush.give_up_at <= now;
        while let Some(flush) = self.flushes.pop_front_if(is_over) {
            (flush.reply)();
        }
    }

    /// The queries whose earlier calls are stored, and those that cannot wait for that.
    pub fn take_ready(&mut self, claims: &Claims, now: Duration) -> Vec<Question<QueryReply>> {
        let is_ready = |query: &mut Question<_>| {
            let is_stored = claims.has_answered(query.mark) && claims.has_released()(query.mark);
            is_stored || query.give_up_at <= now
        };
        std::iter::from_fn(|| self.queries.pop_front_if(is_ready)).collect()
    }
}

/// Answers queries with one reading of the bucket.
pub async fn answer(storage: &Storage<impl Objects>, queries: Vec<Question<QueryReply>>) {
    let retries = if storage.has_answered() {
        Retries::after_answer(storage.ttl)
    } else {
        Retries::new(storage.ttl)
    };
    let give_up_at = queries.first().map(|query| query.give_up_at);
    let time_left = give_up_at.unwrap_or_default().saturating_sub(storage.now());
    let read = async || survey::read_all(storage).await;
    let claims = patiently(retries, time_left.max(LAST_CHANCE), read).await;
    let keys = claims.and_then(|claims| Ok(replay(&claims)?.snapshot()));
    for query in queries {
        (query.reply)(keys.clone());
    }
}

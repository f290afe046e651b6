//! The loop between a session and its store. It makes one call at a time, and never stops watching the
//! lease while it does.

use std::pin::pin;
use std::time::Duration;

use keylatch::backend::QueryReply;
use keylatch::raw::{FLUSH_TIME, answer_time};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use crate::engine::{Clock, Engine, LONGEST_SLEEP, Message, Wiring};
use crate::retry::{Retries, StoreFailure, Verdict, time_limit};
use crate::session::Session;
use crate::store::{Store, replay};

/// Runs one session against one store.
struct Driver<S> {
    store: S,
    ttl: Duration,
    retries: Retries,
    state: State,
}

/// All that goes on changing while a call is in flight.
struct State {
    clock: Clock,
    session: Session,
    inbox: UnboundedReceiver<Message>,
    queries: Vec<Query>,
    flushes: Vec<Flush>,
    /// Once the table is closed, when to stop trying its last releases.
    close_by: Option<Duration>,
}

/// Someone who waits for a snapshot of the store.
struct Query {
    /// After this time, a failure is its answer.
    give_up_at: Duration,
    reply: QueryReply,
}

/// Someone who waits for the releases so far.
struct Flush {
    /// The number of the first call that has them all.
    sequence: u64,
    give_up_at: Duration,
    done: Box<dyn FnOnce() + Send>,
}

/// What ends a wait, besides its work and its time.
#[derive(PartialEq)]
enum Also {
    Nothing,
    AnyMessage,
}

impl<S: Store> Engine for S {
    async fn run(self, wiring: Wiring) {
        Driver::new(self, wiring).run().await;
    }
}

impl<S: Store> Driver<S> {
    fn new(store: S, wiring: Wiring) -> Self {
        let Wiring {
            ttl,
            clock,
            inbox,
            publish,
        } = wiring;
        let state = State {
            clock,
            session: Session::new(ttl, publish),
            inbox,
            queries: Vec::new(),
            flushes: Vec::new(),
            close_by: None,
        };
        Self {
            store,
            ttl,
            retries: Retries::new(ttl),
            state,
        }
    }

    async fn run(mut self) {
        let mut may_have_changed = false;
        while !self.state.is_closed() {
            while let Ok(message) = self.state.inbox.try_recv() {
                self.state.receive(message);
            }
            self.state.check_deadlines();
            let now = self.state.now();
            let write_at = self.state.session.next_write();
            if let Some(next_try) = self.retries.next_try().filter(|at| *at > now) {
                self.state.pause_until(next_try).await;
                may_have_changed = true;
            } else if write_at.is_some_and(|at| at <= now) {
                // A query must see all earlier calls, but must not wait for ever behind later ones.
                let queries = std::mem::take(&mut self.state.queries);
                self.write().await;
                may_have_changed = false;
                self.answer(queries).await;
            } else if !self.state.queries.is_empty() {
                let queries = std::mem::take(&mut self.state.queries);
                self.answer(queries).await;
            } else if may_have_changed && self.state.session.longest_wait(now).is_some() {
                self.read().await;
                may_have_changed = false;
            } else {
                may_have_changed = self.wait_for_news(write_at).await;
            }
        }
    }

    /// Returns whether the store's claims may have changed.
    async fn wait_for_news(&mut self, write_at: Option<Duration>) -> bool {
        let waited = self.state.session.longest_wait(self.state.now());
        let changed = async {
            match waited {
                Some(waited) => self.store.changed(waited, self.ttl).await,
                None => std::future::pending().await,
            }
        };
        let outcome = self.state.during(changed, write_at, Also::AnyMessage).await;
        outcome.is_some()
    }

    async fn write(&mut self) {
        let sent = self.state.now();
        let give_up_at = self.give_up_at(sent);
        let call = self.state.session.next_call(sent);
        let write = self.store.write(&call);
        let outcome = self.state.during(write, give_up_at, Also::Nothing).await;
        if let Ok(reply) = self.settle(outcome, sent) {
            let now = self.state.now();
            self.state.session.written(&call, sent, &reply, now);
            let is_covered = |flush: &Flush| flush.sequence <= call.sequence;
            self.state.finish_flushes(is_covered);
        }
    }

    async fn read(&mut self) {
        let sent = self.state.now();
        let give_up_at = self.give_up_at(sent);
        let id = self.state.session.id().to_owned();
        let watched = self.state.session.watched();
        let read = self.store.read(&id, &watched);
        let outcome = self.state.during(read, give_up_at, Also::Nothing).await;
        if let Ok(reply) = self.settle(outcome, sent) {
            self.state.session.read(&reply, self.state.now());
        }
    }

    async fn answer(&mut self, mut queries: Vec<Query>) {
        if self.retries.next_try().is_some() && self.state.session.has_changes() {
            // The earlier calls have not arrived yet. Only those queries go on that cannot wait.
            self.state.put_off(&mut queries);
        }
        if queries.is_empty() {
            return;
        }
        let sent = self.state.now();
        let give_up_at = self.give_up_at(sent);
        let read = self.store.read_all();
        let outcome = self.state.during(read, give_up_at, Also::Nothing).await;
        let keys = match self.settle(outcome, sent) {
            Ok(reply) => replay(&reply.claims).map(|mut replay| replay.snapshot()),
            Err((failure, Verdict::GiveUp)) => Err(failure.error),
            Err((failure, Verdict::KeepWaiting)) => {
                self.state.put_off(&mut queries);
                Err(failure.error)
            }
        };
        for query in queries {
            (query.reply)(keys.clone());
        }
    }

    /// When to give up on a call that goes out at `sent`.
    fn give_up_at(&self, sent: Duration) -> Option<Duration> {
        Some(sent + time_limit(self.ttl, self.retries.has_reached_store()))
    }

    /// Applies the retry policy to a call's outcome. `None` is a call that took too long.
    fn settle<T>(
        &mut self,
        outcome: Option<Result<T, StoreFailure>>,
        sent: Duration,
    ) -> Result<T, (StoreFailure, Verdict)> {
        let failure = match outcome {
            Some(Ok(reply)) => {
                self.retries.succeeded();
                return Ok(reply);
            }
            Some(Err(failure)) => failure,
            None => {
                self.store.reset();
                // A pooler refuses once and is then silent. What it said is the better cause to report.
                let mut silence = StoreFailure::silence();
                if let Some(earlier) = self.state.session.last_error() {
                    silence.error = earlier.clone();
                }
                silence
            }
        };
        let verdict = self.retries.failed(failure.cause, sent, self.state.now());
        self.state.session.failed(failure.error.clone(), &verdict);
        Err((failure, verdict))
    }
}

impl State {
    fn now(&self) -> Duration {
        (self.clock)()
    }

    fn receive(&mut self, message: Message) {
        let now = self.now();
        match message {
            Message::Submit(id, request, listener) => {
                self.session.submit(id, request, listener, now)
            }
            Message::KeepOnly(id, keys) => self.session.keep_only(id, keys),
            Message::Release(id) => self.session.release(id),
            Message::Query(reply) => {
                let give_up_at = now + answer_time(Duration::ZERO);
                self.queries.push(Query { give_up_at, reply });
            }
            Message::Flush(done) => {
                let sequence = self.session.next_sequence();
                self.flushes.push(Flush {
                    sequence,
                    give_up_at: now + FLUSH_TIME,
                    done,
                });
            }
            Message::Close => {
                self.session.release_all();
                self.close_by.get_or_insert(now + FLUSH_TIME);
            }
        }
    }

    /// Takes back those of `queries` that have time for another try.
    fn put_off(&mut self, queries: &mut Vec<Query>) {
        let now = self.now();
        let can_wait = queries.extract_if(.., |query| query.give_up_at > now);
        self.queries.extend(can_wait);
    }

    async fn pause_until(&mut self, until: Duration) {
        let no_work = std::future::pending::<()>();
        self.during(no_work, Some(until), Also::Nothing).await;
    }

    fn is_closed(&self) -> bool {
        self.close_by
            .is_some_and(|by| !self.session.can_flush() || self.now() >= by)
    }

    /// Reports all that has run out of time. Returns when to call it again.
    fn check_deadlines(&mut self) -> Option<Duration> {
        let now = self.now();
        let for_session = self.session.check_deadlines(now);
        let is_flushed = !self.session.has_changes();
        self.finish_flushes(|flush| is_flushed || flush.give_up_at <= now);
        let for_flush = self.flushes.first().map(|flush| flush.give_up_at);
        [for_session, for_flush, self.close_by]
            .into_iter()
            .flatten()
            .min()
    }

    fn finish_flushes(&mut self, is_over: impl Fn(&Flush) -> bool) {
        // They are in order of arrival, so those that are over come first.
        let first_open = self.flushes.iter().position(|flush| !is_over(flush));
        let count = first_open.unwrap_or(self.flushes.len());
        for flush in self.flushes.drain(..count) {
            (flush.done)();
        }
    }

    /// Waits for `work`, while it takes messages and reports deadlines. `None` if the wait ended first.
    async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
        until: Option<Duration>,
        also: Also,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let alarm = self.check_deadlines().into_iter().chain(until).min();
            let now = self.now();
            let has_other_work = also == Also::AnyMessage && self.session.has_changes();
            if has_other_work || self.is_closed() || until.is_some_and(|until| until <= now) {
                return None;
            }
            let to_alarm = alarm.unwrap_or_default().saturating_sub(now);
            let pause = to_alarm.min(LONGEST_SLEEP);
            tokio::select! {
                biased;
                outcome = &mut work => return Some(outcome),
                Some(message) = self.inbox.recv() => {
                    self.receive(message);
                    if also == Also::AnyMessage {
                        return None;
                    }
                }
                () = sleep(pause), if alarm.is_some() => {}
            }
        }
    }
}

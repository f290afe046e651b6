//! The loop between a table and its bucket. It starts each request that is due, and never stops watching
//! the lease while they run.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use keylatch::backend::BackendError;
use keylatch::raw::FLUSH_TIME;
use tokio::time::sleep;

use super::claims::Need;
use super::opening::open;
use super::questions::{Questions, answer};
use super::rounds::Rounds;
use super::session::{Renewal, Session, Table};
use super::storage::{Objects, Storage};
use super::visit::Visitor;
use crate::engine::{LONGEST_SLEEP, Message, Wiring};
use crate::lease::why_lapsed;
use crate::retry::{Retries, StoreFailure, Verdict};

/// Runs one table against one bucket.
struct Driver<'a, O> {
    table: &'a Table<O>,
    wiring: Wiring,
    work: Work<'a>,
    /// For the heartbeats.
    retries: Retries,
    /// Why the last heartbeat failed, unless one has succeeded since.
    last_error: Option<BackendError>,
    questions: Questions,
    /// The reading of the whole bucket that is under way.
    survey: Option<LocalBoxFuture<'a, ()>>,
    /// Once the table is closed, when to stop trying its last releases.
    close_by: Option<Duration>,
}

/// A session, and all that ends with it.
struct Work<'a> {
    session: Rc<Session>,
    gate: Gate,
    is_renewing: bool,
    rounds: Rounds,
    jobs: FuturesUnordered<LocalBoxFuture<'a, Done>>,
}

/// Whether a session may add claims.
#[derive(PartialEq)]
enum Gate {
    Shut,
    Opening,
    /// Tickets must be above this number.
    Open(u64),
}

/// A job that has ended.
enum Done {
    /// With the time at which it began.
    Renewal(Result<Renewal, StoreFailure>, Duration),
    Opening(Result<u64, StoreFailure>),
    Visit(Box<Visitor>, Option<Verdict>),
}

/// Serves a table until it is closed.
pub async fn run(objects: impl Objects, wiring: Wiring) {
    let table = Table::new(Storage::new(objects, wiring.ttl, wiring.clock));
    let mut driver = Driver {
        table: &table,
        work: Work::new(wiring.ttl),
        retries: Retries::new(wiring.ttl),
        wiring,
        last_error: None,
        questions: Questions::default(),
        survey: None,
        close_by: None,
    };
    loop {
        let alarm = driver.start_what_is_due();
        if driver.is_closed() {
            return;
        }
        driver.wait(alarm).await;
    }
}

impl Work<'_> {
    fn new(ttl: Duration) -> Self {
        Self {
            session: Rc::new(Session::new(ttl)),
            gate: Gate::Shut,
            is_renewing: false,
            rounds: Rounds::default(),
            jobs: FuturesUnordered::new(),
        }
    }
}

impl<O: Objects> Driver<'_, O> {
    fn now(&self) -> Duration {
        self.table.storage.now()
    }

    fn is_closed(&self) -> bool {
        self.close_by
            .is_some_and(|by| self.table.claims.borrow().is_empty() || self.now() >= by)
    }

    /// Waits for a message, for a job, or until `alarm`.
    async fn wait(&mut self, alarm: Option<Duration>) {
        let to_alarm = alarm.unwrap_or_default().saturating_sub(self.now());
        tokio::select! {
            biased;
            Some(done) = self.work.jobs.next() => self.finish(done),
            Some(()) = OptionFuture::from(self.survey.as_mut()) => self.survey = None,
            Some(message) = self.wiring.inbox.recv() => self.receive(message),
            () = sleep(to_alarm.min(LONGEST_SLEEP)), if alarm.is_some() => {}
        }
        while let Ok(message) = self.wiring.inbox.try_recv() {
            self.receive(message);
        }
    }

    fn receive(&mut self, message: Message) {
        let now = self.now();
        let is_idle = self.table.claims.borrow().is_empty();
        if is_idle && self.work.session.lease.borrow().is_stale(now) {
            self.work = Work::new(self.wiring.ttl);
        }
        let mut claims = self.table.claims.borrow_mut();
        match message {
            Message::Submit(id, request, listener) => claims.submit(id, request, listener, now),
            Message::KeepOnly(id, keys) => claims.keep_only(id, &keys),
            Message::Release(id) => claims.release(id),
            Message::Query(reply) => self.questions.add_query(reply, claims.mark(), now),
            Message::Flush(done) => self.questions.add_flush(done, claims.mark(), now),
            Message::Close => {
                claims.release_all();
                self.close_by.get_or_insert(now + FLUSH_TIME);
            }
        }
    }

    /// Reports what has run out of time, and starts the jobs that are due. Returns when to call it again.
    fn start_what_is_due(&mut self) -> Option<Duration> {
        let now = self.now();
        if self.work.session.has_lapsed(now) {
            self.lose_session(&why_lapsed(self.last_error.as_ref()));
        }
        let next_overdue = self.table.claims.borrow_mut().fail_overdue(now);
        let is_idle = self.table.claims.borrow().is_empty();
        if is_idle && self.work.gate == Gate::Opening {
            self.work = Work::new(self.wiring.ttl);
        }
        let lost_at = self.work.session.lost_at().filter(|_| !is_idle);
        (self.wiring.publish)(lost_at);

        let times = [
            next_overdue,
            lost_at,
            self.start_heartbeat(now),
            self.start_visits(now),
            self.start_answers(now),
            self.close_by,
        ];
        times.into_iter().flatten().min()
    }

    /// An idle session writes none.
    fn start_heartbeat(&mut self, now: Duration) -> Option<Duration> {
        if self.work.is_renewing || !self.table.claims.borrow().has_live() {
            return None;
        }
        let session = self.work.session.clone();
        let due = session.lease.borrow().heartbeat_at();
        if let Some(due) = due.max(self.retries.next_try()).filter(|due| *due > now) {
            return Some(due);
        }
        let storage = &self.table.storage;
        let renewal = async move { Done::Renewal(session.renew(storage).await, now) };
        self.work.jobs.push(renewal.boxed_local());
        self.work.is_renewing = true;
        None
    }

    fn start_visits(&mut self, now: Duration) -> Option<Duration> {
        let table = self.table;
        let Gate::Open(floor) = self.work.gate else {
            self.start_opening();
            return None;
        };
        for shard in table.claims.borrow_mut().take_urgent() {
            self.work.rounds.hasten(shard, self.wiring.ttl);
        }
        while let Some(mut visitor) = self.work.rounds.take_due(now) {
            if table.claims.borrow().need(visitor.shard).is_none() {
                self.work.rounds.put_back(visitor, None, now);
                continue;
            }
            let session = self.work.session.clone();
            let visit = async move {
                let verdict = visitor.visit(table, &session, floor).await;
                Done::Visit(visitor.into(), verdict)
            };
            self.work.jobs.push(visit.boxed_local());
        }
        self.work.rounds.next_time()
    }

    fn start_opening(&mut self) {
        let table = self.table;
        let session = self.work.session.clone();
        if self.work.gate == Gate::Shut && session.lease.borrow().has_begun() {
            let opening = async move { Done::Opening(open(table, &session).await) };
            self.work.jobs.push(opening.boxed_local());
            self.work.gate = Gate::Opening;
        }
    }

    fn start_answers(&mut self, now: Duration) -> Option<Duration> {
        let claims = self.table.claims.borrow();
        self.questions.finish_flushes(&claims, now);
        if self.survey.is_none() {
            let ready = self.questions.take_ready(&claims, now);
            if !ready.is_empty() {
                self.survey = Some(answer(&self.table.storage, ready).boxed_local());
            }
        }
        self.questions.next_time(now)
    }

    fn finish(&mut self, done: Done) {
        let now = self.now();
        // The job may have taken so long that the holders know that they are lost.
        if self.work.session.has_lapsed(now) {
            return self.lose_session(&why_lapsed(self.last_error.as_ref()));
        }
        let verdict = match done {
            Done::Renewal(outcome, began) => self.finish_renewal(outcome, began),
            Done::Opening(Ok(floor)) => {
                self.work.gate = Gate::Open(floor);
                None
            }
            Done::Opening(Err(refusal)) => {
                (self.table.claims.borrow_mut()).failed(None, &refusal.error, &Verdict::GiveUp);
                Some(Verdict::GiveUp)
            }
            Done::Visit(visitor, verdict) => {
                let need = self.table.claims.borrow().need(visitor.shard);
                let pause = need.map(|need| match need {
                    Need::Visit => Duration::ZERO,
                    Need::Poll(since) => self.table.poll_interval(since),
                    Need::Check => self.work.session.lease.borrow().heartbeat_interval(),
                });
                self.work.rounds.put_back(*visitor, pause, now);
                verdict
            }
        };
        // A store that refuses would refuse the last releases too. They are left to the lease.
        if verdict == Some(Verdict::GiveUp) && !self.table.claims.borrow().has_live() {
            self.lose_session("the store refuses it");
        }
    }

    fn finish_renewal(
        &mut self,
        outcome: Result<Renewal, StoreFailure>,
        began: Duration,
    ) -> Option<Verdict> {
        self.work.is_renewing = false;
        let failure = match outcome {
            Ok(Renewal::Sent(sent)) => {
                self.work.session.lease.borrow_mut().renew(sent);
                self.retries.succeeded();
                self.last_error = None;
                return None;
            }
            Ok(Renewal::Gone) => {
                self.lose_session("the store no longer has this session");
                return None;
            }
            Err(failure) => failure,
        };
        let verdict = self.retries.failed(failure.cause, began, self.now());
        (self.table.claims.borrow_mut()).failed(None, &failure.error, &verdict);
        self.last_error = Some(failure.error);
        Some(verdict)
    }

    fn lose_session(&mut self, why: &str) {
        self.work = Work::new(self.wiring.ttl);
        self.table.claims.borrow_mut().lose_session(why);
    }
}

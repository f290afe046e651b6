//! The [`Backend`] for a store: one thread that makes one call at a time, and never stops watching the
//! lease while it does.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use keylatch::backend::{
    Backend, BackendClaim, BackendError, BackendRequest, Listener, QueryReply, Replay,
};
use keylatch::{Key, KeyInfo};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use crate::clock::now;
use crate::session::Session;
use crate::store::{Store, StoredClaim, refused, unreachable};

/// Timers stop while the machine is suspended, so none is set for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How long the last releases may take. After that the lease frees the keys.
const CLOSING_TIME: Duration = Duration::from_secs(5);

const FIRST_RETRY: Duration = Duration::from_millis(20);

enum Message {
    Submit(u64, BackendRequest, Listener),
    KeepOnly(u64, Vec<Key>),
    Release(u64),
    Query(QueryReply),
    Close,
}

struct Remote {
    messages: UnboundedSender<Message>,
    last_id: AtomicU64,
    thread: Option<JoinHandle<()>>,
}

pub fn start(store: impl Store, ttl: Duration) -> Result<Arc<dyn Backend>, BackendError> {
    let cannot_start = |error| refused(format!("cannot start a thread for the store: {error}"));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let (messages, inbox) = unbounded_channel();
    let serve = move || {
        let state =
            State { session: Session::new(ttl), inbox, queries: Vec::new(), closing_since: None };
        runtime.block_on(Driver { store, ttl, state, has_connected: false, retry: None }.run());
        runtime.shutdown_background();
    };
    let thread =
        std::thread::Builder::new().name("keylatch".into()).spawn(serve).map_err(cannot_start)?;
    Ok(Arc::new(Remote { messages, last_id: AtomicU64::new(0), thread: Some(thread) }))
}

impl Backend for Remote {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        self.messages
            .send(Message::Submit(id, request, listener))
            .map_err(|_| unreachable("the store's thread has ended"))?;
        Ok(Box::new(RemoteClaim { id, messages: self.messages.clone() }))
    }

    fn query(&self, reply: QueryReply) {
        let _ = self.messages.send(Message::Query(reply));
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.messages.send(Message::Close);
        if let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

struct RemoteClaim {
    id: u64,
    messages: UnboundedSender<Message>,
}

impl BackendClaim for RemoteClaim {
    fn keep_only(&self, keys: &[Key]) {
        let _ = self.messages.send(Message::KeepOnly(self.id, keys.to_vec()));
    }
}

impl Drop for RemoteClaim {
    fn drop(&mut self) {
        let _ = self.messages.send(Message::Release(self.id));
    }
}

struct Driver<S> {
    store: S,
    ttl: Duration,
    state: State,
    has_connected: bool,
    /// After a failure: when to try again, and how long that pause is.
    retry: Option<(Duration, Duration)>,
}

struct State {
    session: Session,
    inbox: UnboundedReceiver<Message>,
    queries: Vec<QueryReply>,
    closing_since: Option<Duration>,
}

impl<S: Store> Driver<S> {
    async fn run(mut self) {
        let mut may_have_changed = false;
        while !self.state.is_closed() {
            while let Ok(message) = self.state.inbox.try_recv() {
                self.state.receive(message);
            }
            self.state.session.check_deadlines(now());
            let retry_at = self.retry.map_or(Duration::ZERO, |(at, _)| at);
            let write_at = self.state.session.next_write().map(|at| at.max(retry_at));
            if write_at.is_some_and(|at| at <= now()) {
                self.write().await;
            } else if !self.state.queries.is_empty() {
                self.answer_queries().await;
            } else if may_have_changed && !self.state.session.has_changes() {
                self.read().await;
            } else {
                let (store, waited) = (&mut self.store, self.state.session.longest_wait(now()));
                let changed = async {
                    match waited {
                        Some(_) if self.retry.is_some() => {
                            sleep(retry_at.saturating_sub(now())).await
                        }
                        Some(waited) => store.changed(waited, self.ttl).await,
                        None => std::future::pending().await,
                    }
                };
                may_have_changed = self.state.during(changed, write_at, true).await.is_some();
                continue;
            }
            may_have_changed = false;
        }
    }

    async fn write(&mut self) {
        let (sent, give_up_at) = (now(), self.give_up_at());
        let call = self.state.session.next_call(sent);
        let outcome = self.state.during(self.store.write(&call), give_up_at, false).await;
        if let Ok(reply) = self.settle(outcome) {
            self.state.session.written(&call, sent, &reply, now());
        }
    }

    async fn read(&mut self) {
        let (id, watched, give_up_at) =
            (self.state.session.id().to_owned(), self.state.session.watched(), self.give_up_at());
        let outcome = self.state.during(self.store.read(&id, &watched), give_up_at, false).await;
        if let Ok(reply) = self.settle(outcome) {
            self.state.session.read(&reply, now());
        }
    }

    async fn answer_queries(&mut self) {
        let (queries, give_up_at) = (std::mem::take(&mut self.state.queries), self.give_up_at());
        let outcome = self.state.during(self.store.read_all(), give_up_at, false).await;
        let keys = self.settle(outcome).and_then(|claims| snapshot(&claims));
        queries.into_iter().for_each(|reply| reply(keys.clone()));
    }

    /// A silent connection must leave time to try another before the lease is lost.
    fn give_up_at(&self) -> Option<Duration> {
        let least =
            if self.has_connected { Duration::from_millis(400) } else { Duration::from_secs(10) };
        Some(now() + (self.ttl / 4).clamp(least, Duration::from_secs(15)))
    }

    /// `None` is a call that took too long.
    fn settle<T>(&mut self, outcome: Option<Result<T, BackendError>>) -> Result<T, BackendError> {
        let is_silent = outcome.is_none();
        let outcome =
            outcome.unwrap_or_else(|| Err(unreachable("the store did not answer in time")));
        let Err(error) = &outcome else {
            (self.has_connected, self.retry) = (true, None);
            return outcome;
        };
        if is_silent {
            self.store.reset();
        } else if !self.has_connected {
            // A wrong address is likelier than an outage, so the caller hears at once.
            self.state.session.fail_waiters(error);
        }
        self.state.session.failed(error.clone());
        let pause = self
            .retry
            .map_or(FIRST_RETRY, |(_, pause)| 2 * pause)
            .min(self.ttl / 20)
            .min(Duration::from_secs(1));
        self.retry = Some((now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0), pause));
        outcome
    }
}

impl State {
    fn receive(&mut self, message: Message) {
        match message {
            Message::Submit(id, request, listener) => {
                self.session.submit(id, request, listener, now())
            }
            Message::KeepOnly(id, keys) => self.session.keep_only(id, keys),
            Message::Release(id) => self.session.release(id),
            Message::Query(reply) => self.queries.push(reply),
            Message::Close => {
                self.session.release_all();
                self.closing_since.get_or_insert_with(now);
            }
        }
    }

    fn is_closed(&self) -> bool {
        self.closing_since
            .is_some_and(|since| !self.session.can_flush() || now() > since + CLOSING_TIME)
    }

    /// Waits for `work`, while it takes messages and reports deadlines. `None` if `until` came first or,
    /// while `is_idle`, if anything else happened.
    async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
        until: Option<Duration>,
        is_idle: bool,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let alarm = self.session.check_deadlines(now()).into_iter().chain(until).min();
            let has_work = is_idle && self.session.has_changes() && until.is_none();
            if has_work || self.is_closed() || until.is_some_and(|until| until <= now()) {
                return None;
            }
            tokio::select! {
                biased;
                outcome = &mut work => return Some(outcome),
                Some(message) = self.inbox.recv() => {
                    self.receive(message);
                    if is_idle {
                        return None;
                    }
                }
                () = sleep(alarm.unwrap_or_default().saturating_sub(now()).min(LONGEST_SLEEP)), if alarm.is_some() => {}
            }
        }
    }
}

fn snapshot(claims: &[StoredClaim]) -> Result<Vec<KeyInfo>, BackendError> {
    let mut replay = Replay::default();
    for claim in claims {
        replay.push(claim.ticket, claim.decode()?);
    }
    Ok(replay.snapshot())
}

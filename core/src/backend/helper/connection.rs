//! The app's side of one helper process: its claims, its questions, and the deadline of its lease.
//!
//! The app does not count on the helper to report a loss, since the helper may be stopped. It keeps
//! the deadline itself. One thread reads the pipe and does nothing that can block, so the deadline is
//! always current. Another runs the listeners, which may have to wait for Python's GIL.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::process::Child;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::messages::{FromHelper, ToHelper, read_all, write_all};
use crate::backend::clock::lease_clock;
use crate::backend::interface::{
    BackendError, BackendErrorKind, BackendEvent, Listener, QueryReply,
};
use crate::fork::UnsharedFile;
use crate::platform::lock;

const ENDED: &str = "keylatch's helper process has ended";
const CLOSED: &str = "its table was closed";
const SILENT: &str = "keylatch's helper did not answer";
const OVERDUE: &str = "its lease was not renewed in time";

/// The helper's news may wait in the pipe, as when the app itself was stopped. So a deadline that has
/// passed gets a moment to be replaced. Deadlines are also checked this often.
fn grace(ttl: Duration) -> Duration {
    (ttl / 20).min(Duration::from_millis(250))
}

/// A call of a listener, to be made with no lock held.
type Delivery = Box<dyn FnOnce() + Send>;

/// The app's end of the pipe to one helper process.
pub(super) struct Connection {
    outgoing: Sender<ToHelper>,
    deliveries: Sender<Delivery>,
    grace: Duration,
    state: Mutex<State>,
    /// Signalled when the lease's deadline moves, when the place is named, and when the helper ends.
    changed: Condvar,
}

/// What a connection is waiting to hear about.
#[derive(Default)]
struct State {
    has_ended: bool,
    last_id: u64,
    listeners: HashMap<u64, Listener>,
    /// The listeners of released claims, since a release can find that its claim was lost.
    leaving: HashMap<u64, Listener>,
    /// The claims that are granted, and not lost.
    holders: HashSet<u64>,
    /// Why each lost claim was lost.
    losses: HashMap<u64, String>,
    /// The holders are lost at this time, on the lease clock.
    good_until: Option<Duration>,
    questions: BTreeMap<u64, Question>,
    place: Option<Result<String, BackendError>>,
}

/// A query or a flush that the helper has yet to answer.
struct Question {
    /// When it is given up, on the lease clock.
    until: Duration,
    reply: QueryReply,
}

impl State {
    fn is_overdue(&self) -> bool {
        !self.holders.is_empty() && self.good_until.is_some_and(|until| until <= lease_clock())
    }
}

impl Connection {
    pub fn open(child: Child, pipe: UnsharedFile, ttl: Duration) -> io::Result<Arc<Self>> {
        let (outgoing, messages) = channel();
        let (deliveries, undelivered) = channel();
        let connection = Arc::new(Self {
            outgoing,
            deliveries,
            grace: grace(ttl),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let thread = || std::thread::Builder::new().name("keylatch".into());
        let reader = connection.clone();
        let deliverer = connection.clone();
        thread().spawn(move || write_all(&*pipe, messages))?;
        thread().spawn(move || reader.read(child))?;
        thread().spawn(move || deliverer.deliver(&undelivered))?;
        Ok(connection)
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.state).has_ended
    }

    pub fn send(&self, message: ToHelper) {
        let _ = self.outgoing.send(message);
    }

    /// Gives a new claim its id.
    pub fn add_claim(&self, listener: Listener) -> Result<u64, BackendError> {
        let mut state = lock(&self.state);
        if state.has_ended {
            return Err(unreachable(ENDED));
        }
        state.last_id += 1;
        let id = state.last_id;
        state.listeners.insert(id, listener);
        Ok(id)
    }

    pub fn release(&self, id: u64) {
        let mut state = lock(&self.state);
        state.holders.remove(&id);
        state.losses.remove(&id);
        if let Some(listener) = state.listeners.remove(&id) {
            state.leaving.insert(id, listener);
        }
        self.send(ToHelper::Release(id));
    }

    pub fn good_until(&self) -> Option<Duration> {
        lock(&self.state).good_until
    }

    /// The name by which a loan knows the store. The first call waits for the helper.
    pub fn place(&self, patience: Duration) -> Result<String, BackendError> {
        let state = lock(&self.state);
        if state.place.is_none() {
            self.send(ToHelper::NamePlace);
        }
        let is_awaited = |state: &mut State| state.place.is_none() && !state.has_ended;
        let waited = self.changed.wait_timeout_while(state, patience, is_awaited);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let place = state.place.clone();
        place.unwrap_or_else(|| Err(unreachable(SILENT)))
    }

    /// Why a granted claim is lost by now, if it is.
    pub fn loss_of(&self, id: u64) -> Option<String> {
        self.check_lease().losses.get(&id).cloned()
    }

    /// Sends a message that has an answer. `reply` gets an error if none comes within `patience`.
    pub fn ask(&self, message: fn(u64) -> ToHelper, patience: Duration, reply: QueryReply) {
        let mut state = lock(&self.state);
        if state.has_ended {
            drop(state);
            return reply(Err(unreachable(ENDED)));
        }
        state.last_id += 1;
        let id = state.last_id;
        let until = lease_clock() + patience;
        state.questions.insert(id, Question { until, reply });
        self.send(message(id));
    }

    /// Ends every claim, tells the helper to end, and waits for that for `patience` at most.
    pub fn close(&self, patience: Duration) {
        let mut state = lock(&self.state);
        self.end_claims(&mut state, CLOSED);
        self.send(ToHelper::Close);
        let is_running = |state: &mut State| !state.has_ended;
        drop(self.changed.wait_timeout_while(state, patience, is_running));
    }

    fn read(&self, mut child: Child) {
        for message in child.stdout.take().into_iter().flat_map(read_all) {
            self.receive(message);
        }
        let mut state = lock(&self.state);
        self.end_claims(&mut state, ENDED);
        for Question { reply, .. } in std::mem::take(&mut state.questions).into_values() {
            self.later(move || reply(Err(unreachable(ENDED))));
        }
        state.has_ended = true;
        drop(state);
        self.changed.notify_all();
        let _ = child.kill();
        let _ = child.wait();
    }

    fn receive(&self, message: FromHelper) {
        let mut state = lock(&self.state);
        match message {
            FromHelper::Event(id, event) => self.report(&mut state, id, event),
            FromHelper::Forgotten(id) => {
                // Dropping a host's listener can run the host's code.
                let listener = state.leaving.remove(&id);
                self.later(move || drop(listener));
            }
            FromHelper::Place(place) => {
                state.place = Some(place);
                self.changed.notify_all();
            }
            FromHelper::GoodUntil(deadline) => {
                state.good_until = deadline;
                self.changed.notify_all();
            }
            FromHelper::Answer(id, answer) => {
                if let Some(Question { reply, .. }) = state.questions.remove(&id) {
                    self.later(move || reply(answer));
                }
            }
        }
    }

    fn deliver(&self, undelivered: &Receiver<Delivery>) {
        let mut next_check = lease_clock();
        while !self.has_ended() {
            if let Ok(delivery) = undelivered.recv_timeout(self.grace) {
                delivery();
            }
            if lease_clock() >= next_check {
                next_check = lease_clock() + self.grace / 2;
                self.give_up_questions(&mut self.check_lease());
            }
        }
        for delivery in undelivered.try_iter() {
            delivery();
        }
    }

    /// Counts the holders as lost if their deadline has passed.
    fn check_lease(&self) -> MutexGuard<'_, State> {
        let state = lock(&self.state);
        let waited = self
            .changed
            .wait_timeout_while(state, self.grace, |state| state.is_overdue());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.is_overdue() {
            for id in std::mem::take(&mut state.holders) {
                self.report(&mut state, id, BackendEvent::Lost(OVERDUE.into()));
            }
        }
        state
    }

    fn give_up_questions(&self, state: &mut State) {
        let now = lease_clock();
        let is_late = |_: &u64, question: &mut Question| question.until <= now;
        for (_, Question { reply, .. }) in state.questions.extract_if(.., is_late) {
            self.later(move || reply(Err(unreachable(SILENT))));
        }
    }

    fn end_claims(&self, state: &mut State, why: &str) {
        for id in Vec::from_iter(state.listeners.keys().copied()) {
            self.report(state, id, BackendEvent::Lost(why.into()));
        }
    }

    fn report(&self, state: &mut State, id: u64, event: BackendEvent) {
        if let (Some(listener), BackendEvent::Lost(_)) = (state.leaving.get(&id), &event) {
            let listener = listener.clone();
            return self.later(move || listener(event));
        }
        let Some(listener) = state.listeners.get(&id).cloned() else {
            return;
        };
        match &event {
            BackendEvent::Granted { .. } => {
                state.holders.insert(id);
            }
            BackendEvent::Lost(why) => {
                state.holders.remove(&id);
                state.losses.entry(id).or_insert_with(|| why.clone());
            }
            BackendEvent::Busy(_) | BackendEvent::Failed(_) => {}
        }
        self.later(move || listener(event));
    }

    fn later(&self, delivery: impl FnOnce() + Send + 'static) {
        let _ = self.deliveries.send(Box::new(delivery));
    }
}

fn unreachable(why: &str) -> BackendError {
    BackendError::new(BackendErrorKind::Unreachable, why)
}

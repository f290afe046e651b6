//! News for one client from the others.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use keylatch::raw::Notify;

/// Asks the client's thread to read its inbox. It is called from other threads.
pub type Doorbell = Box<dyn Fn() + Send>;

/// A request's id times four, plus two if its hold was taken away and not if it was granted.
pub type Notice = u64;

pub fn granted(id: u64) -> Notice {
    id << 2
}

pub fn lost(id: u64) -> Notice {
    id << 2 | 2
}

#[derive(Default)]
pub struct Inbox {
    mail: Mutex<Mail>,
    arrived: Condvar,
}

#[derive(Default)]
struct Mail {
    notices: Vec<Notice>,
    /// Rung under the lock, so that it is never rung once [`Inbox::close`] has returned.
    doorbell: Option<Doorbell>,
}

static INBOXES: Mutex<Vec<Weak<Inbox>>> = Mutex::new(Vec::new());

/// The WASM build has one client, so the compiler can drop everything that serves the others.
const ALONE: bool = cfg!(target_family = "wasm");

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inbox {
    pub fn new(doorbell: Option<Doorbell>) -> Arc<Self> {
        let mail = Mutex::new(Mail { notices: Vec::new(), doorbell });
        let inbox = Arc::new(Self { mail, arrived: Condvar::new() });
        if !ALONE {
            let mut all = lock(&INBOXES);
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&inbox));
        }
        inbox
    }

    /// Ids are unique in the process, so every client but one ignores the notice.
    pub fn broadcast(notice: Notice) {
        if !ALONE {
            lock(&INBOXES).iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.post(notice));
        }
    }

    pub fn take(&self) -> Vec<Notice> {
        if ALONE { Vec::new() } else { std::mem::take(&mut lock(&self.mail).notices) }
    }

    /// Blocks until there is mail, for `most` at most.
    pub fn sleep(&self, most: Duration) {
        drop(
            self.arrived.wait_timeout_while(lock(&self.mail), most, |mail| mail.notices.is_empty()),
        );
    }

    pub fn close(&self) {
        lock(&self.mail).doorbell = None;
    }

    fn post(&self, notice: Notice) {
        let Mail { notices, doorbell: Some(ring) } = &mut *lock(&self.mail) else { return };
        notices.push(notice);
        if notices.len() == 1 {
            ring();
            self.arrived.notify_one();
        }
    }
}

impl Notify for Inbox {
    fn granted(&self, id: u64) {
        if !ALONE {
            self.post(granted(id));
        }
    }
}

//! News for one client from the others.

use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use keylatch::raw::{IS_NATIVE, Notify, lock};

/// Asks the client's thread to read its inbox. It is called from other threads.
pub type Waker = Box<dyn Fn() + Send>;

/// Where other threads leave news for one JavaScript thread.
#[derive(Default)]
pub struct Inbox {
    mail: Mutex<Mail>,
    arrived: Condvar,
}

/// The unread news, and the way to wake its reader.
#[derive(Default)]
struct Mail {
    /// The ids of the requests that something has happened to.
    notices: Vec<u64>,
    /// Called under the lock, so that it is never called once [`Inbox::close`] has returned.
    waker: Option<Waker>,
}

static INBOXES: Mutex<Vec<Weak<Inbox>>> = Mutex::new(Vec::new());

impl Inbox {
    pub fn new(waker: Option<Waker>) -> Arc<Self> {
        let mail = Mutex::new(Mail {
            notices: Vec::new(),
            waker,
        });
        let inbox = Arc::new(Self {
            mail,
            arrived: Condvar::new(),
        });
        if IS_NATIVE {
            let mut all = lock(&INBOXES);
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&inbox));
        }
        inbox
    }

    /// Ids are unique in the process, so every client but one ignores the notice.
    pub fn broadcast(id: u64) {
        if IS_NATIVE {
            for inbox in lock(&INBOXES).iter().filter_map(Weak::upgrade) {
                inbox.post(id);
            }
        }
    }

    pub fn take(&self) -> Vec<u64> {
        if IS_NATIVE {
            std::mem::take(&mut lock(&self.mail).notices)
        } else {
            Vec::new()
        }
    }

    /// Blocks until there is mail, for `most` at most.
    pub fn sleep(&self, most: Duration) {
        let mail = lock(&self.mail);
        let is_empty = |mail: &mut Mail| mail.notices.is_empty();
        drop(self.arrived.wait_timeout_while(mail, most, is_empty));
    }

    pub fn close(&self) {
        lock(&self.mail).waker = None;
    }

    fn post(&self, id: u64) {
        let mail = &mut *lock(&self.mail);
        let Some(wake) = &mail.waker else { return };
        mail.notices.push(id);
        if mail.notices.len() == 1 {
            wake();
            self.arrived.notify_one();
        }
    }
}

impl Notify for Inbox {
    fn notify(&self, id: u64) {
        if IS_NATIVE {
            self.post(id);
        }
    }
}

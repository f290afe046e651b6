//! Every interleaving of a table with its backend's answers. Run with `make test-loom`.
#![cfg(loom)]

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use keylatch::backend::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest, Listener,
    QueryReply,
};
use keylatch::{Key, Locks};
use loom::thread::{self, JoinHandle};

const GRANTED: BackendEvent = BackendEvent::Granted { fence: Some(7) };

/// Sends each claim the same events, from a thread of its own. Its own state is hidden from loom.
struct Scripted {
    events: Vec<BackendEvent>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    claimed_keys: Arc<AtomicUsize>,
}

struct Claim {
    keys: AtomicUsize,
    total: Arc<AtomicUsize>,
}

impl Backend for Scripted {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let events = self.events.clone();
        let keys = request.record.keys.len();
        self.claimed_keys.fetch_add(keys, SeqCst);
        let sender = thread::spawn(move || {
            for event in events {
                listener(event);
            }
        });
        self.threads.lock().unwrap().push(sender);
        Ok(Box::new(Claim {
            keys: keys.into(),
            total: self.claimed_keys.clone(),
        }))
    }

    fn query(&self, reply: QueryReply) {
        reply(Ok(Vec::new()));
    }
}

impl BackendClaim for Claim {
    fn keep_only(&self, keys: &[Key]) {
        self.total
            .fetch_sub(self.keys.swap(keys.len(), SeqCst) - keys.len(), SeqCst);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.keep_only(&[]);
    }
}

impl Scripted {
    fn finish_sending(&self) {
        let threads = std::mem::take(&mut *self.threads.lock().unwrap());
        for thread in threads {
            thread.join().unwrap();
        }
    }
}

fn check(events: &[BackendEvent], test: impl Fn(&Locks, &Arc<Scripted>) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    let events = events.to_vec();
    model.preemption_bound = Some(2);
    model.check(move || {
        let backend = Arc::new(Scripted {
            events: events.clone(),
            threads: Mutex::default(),
            claimed_keys: Arc::default(),
        });
        let locks = Locks::with_backend(backend.clone());
        test(&locks, &backend);
        backend.finish_sending();
        assert_eq!(
            backend.claimed_keys.load(SeqCst),
            0,
            "a claim was left in the backend"
        );
        assert!(locks.snapshot().is_empty());
    });
}

/// Holds "k", and releases it while another thread does `job`.
fn against_a_release(events: &[BackendEvent], job: fn(&Locks, &Scripted)) {
    check(events, move |locks, backend| {
        // As a task, because loom cannot bear a late unpark of a thread that is in `join`.
        let holder = loom::future::block_on(locks.lock_async("k")).unwrap();
        backend.finish_sending();
        let locks = locks.clone();
        let backend = backend.clone();
        let other = thread::spawn(move || job(&locks, &backend));
        drop(holder);
        other.join().unwrap();
    });
}

#[test]
fn a_grant_in_the_table_is_always_submitted_and_its_answer_heard() {
    against_a_release(
        &[BackendEvent::Busy(Vec::new()), GRANTED],
        |locks, backend| {
            let guard = loom::future::block_on(locks.lock_async("k")).unwrap();
            assert!(guard.fence() == Some(7) && backend.claimed_keys.load(SeqCst) > 0);
        },
    );
}

#[test]
fn a_cancel_against_the_submission() {
    against_a_release(&[GRANTED], |locks, _| {
        let _ = pin!(locks.lock_async("k")).poll(&mut Context::from_waker(Waker::noop()));
    });
}

#[test]
fn a_timeout_against_the_backends_grant() {
    against_a_release(&[BackendEvent::Busy(Vec::new()), GRANTED], |locks, _| {
        drop(locks.request(["k"]).timeout(Duration::from_secs(60)).lock());
    });
}

#[test]
fn a_failure_is_never_a_grant() {
    check(
        &[
            BackendEvent::Failed(BackendError::new(BackendErrorKind::Refused, "no")),
            GRANTED,
        ],
        |locks, _| {
            let other = locks.clone();
            let other = thread::spawn(move || other.lock("k").is_err());
            assert!(locks.lock("k").is_err() && other.join().unwrap());
        },
    );
}

#[test]
fn a_loss_is_never_missed() {
    check(
        &[GRANTED, BackendEvent::Lost("gone".into())],
        |locks, backend| {
            let Ok(guard) = loom::future::block_on(locks.lock_async("k")) else {
                return;
            };
            let calls = Arc::new(AtomicUsize::new(0));
            let counted = calls.clone();
            guard.on_loss(move || _ = counted.fetch_add(1, SeqCst));
            backend.finish_sending();
            assert!(guard.is_lost() && calls.load(SeqCst) > 0);
        },
    );
}

#[test]
fn a_reentry_keeps_its_key_and_no_other() {
    check(&[GRANTED], |locks, backend| {
        let inner = locks
            .request(["a", "b"])
            .run(|| locks.request(["a"]).reentrant().lock().unwrap());
        assert_eq!(
            (backend.claimed_keys.load(SeqCst), inner.unwrap().fence()),
            (1, Some(7))
        );
    });
}

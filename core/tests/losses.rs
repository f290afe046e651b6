//! Fences and losses, from a backend whose every answer the test gives.
#![cfg(not(loom))]

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use keylatch::backend::{
    Backend, BackendClaim, BackendError, BackendEvent, BackendRequest, Listener, QueryReply,
};
use keylatch::{Error, Key, Locks};

/// Grants every claim, with the fences 1, 2, 3 and so on.
#[derive(Default)]
struct Store {
    listeners: Mutex<Vec<Listener>>,
    /// A flush then finds every claim gone.
    is_wiped: Mutex<bool>,
}

struct Claim;

impl BackendClaim for Claim {
    fn keep_only(&self, _: &[Key]) {}
}

impl Store {
    fn lose_all(&self) {
        for listener in self.listeners.lock().unwrap().iter() {
            listener(BackendEvent::Lost("it was unlocked".into()));
        }
    }
}

impl Backend for Store {
    fn submit(
        &self,
        _: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let mut listeners = self.listeners.lock().unwrap();
        listeners.push(listener.clone());
        let fence = Some(listeners.len() as u64);
        std::thread::spawn(move || listener(BackendEvent::Granted { fence }));
        Ok(Box::new(Claim))
    }

    fn query(&self, reply: QueryReply) {
        reply(Ok(Vec::new()));
    }

    fn flush(&self, done: Box<dyn FnOnce() + Send>) {
        if *self.is_wiped.lock().unwrap() {
            self.lose_all();
        }
        done();
    }
}

fn open() -> (Arc<Store>, Locks) {
    let store = Arc::new(Store::default());
    (store.clone(), Locks::with_backend(store))
}

#[test]
fn a_borrower_has_a_fence_only_if_all_its_keys_have_the_same() {
    let (_, locks) = open();
    let fence = |keys: [&str; 2]| locks.request(keys).reentrant().lock().unwrap().fence();
    let fences = || [["a", "b"], ["a", "c"], ["c", "d"]].map(fence);
    let fences = locks.request(["a", "b"]).run(fences).unwrap();
    assert_eq!(fences, [Some(1), None, Some(3)]);
}

#[test]
fn a_borrower_hears_of_its_lenders_loss_and_no_other_starts() {
    let (store, locks) = open();
    let borrow = || locks.request(["k"]).reentrant().lock();
    let heard = Arc::new(AtomicU64::new(0));
    let listen = || {
        let guard = borrow().unwrap();
        let heard = heard.clone();
        guard.on_loss(move || _ = heard.fetch_add(1, SeqCst));
        guard
    };
    let lend = || {
        drop(listen());
        let borrower = listen();
        store.lose_all();
        assert_eq!((heard.load(SeqCst), borrower.is_lost()), (1, true));
        drop(borrower);
        assert!(matches!(borrow(), Err(Error::Lost(_))));
    };
    locks.request(["k"]).run(lend).unwrap();
}

#[test]
fn a_release_that_finds_its_claim_gone_is_a_loss() {
    let (store, locks) = open();
    locks.lock("k").unwrap().release_and_wait().unwrap();
    *store.is_wiped.lock().unwrap() = true;
    let guard = locks.lock("k").unwrap();
    assert!(!guard.is_lost());
    assert!(matches!(guard.release_and_wait(), Err(Error::Lost(_))));
}

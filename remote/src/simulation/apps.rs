//! The processes of a run, and the checks on what they hold.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{
    Backend, BackendClaim, BackendError, BackendEvent, BackendRequest, ClaimRecord, Limit,
};
use keylatch::raw::lock;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};

use super::network::{Network, TTL, now, up_to};
use crate::backend::Remote;
use crate::engine::Engine;

/// One process: its table, and the switches for its faults.
pub struct Client {
    pub backend: Remote,
    is_cut_until: Arc<Mutex<Duration>>,
    is_stopped_until: Arc<Mutex<Duration>>,
}

/// A claim that was granted, as its app sees it.
pub struct Hold {
    claim: Box<dyn BackendClaim>,
    was_told: Arc<AtomicBool>,
    keys: Vec<Key>,
    limit: Limit,
    fence: u64,
}

/// What the apps have done.
#[derive(Default)]
pub struct History {
    /// The holders that are still at work.
    at_work: Vec<Rc<Hold>>,
    /// For each key, the highest fence of any holder, and that of an exclusive one.
    fences: BTreeMap<Key, (u64, u64)>,
    pub holds: usize,
    pub losses: usize,
}

impl Client {
    /// Some of its calls go wrong until `is_bad_until`.
    pub fn start<S, E: Engine>(
        server: &Arc<Mutex<S>>,
        is_bad_until: Duration,
        engine: fn(Network<S>) -> E,
    ) -> Rc<Self> {
        let (backend, wiring) = Remote::new(TTL, now);
        let client = Self {
            backend,
            is_cut_until: Arc::default(),
            is_stopped_until: Arc::default(),
        };
        let engine = engine(Network {
            server: server.clone(),
            is_bad_until,
            is_cut_until: client.is_cut_until.clone(),
        });
        let stopped = client.is_stopped_until.clone();
        tokio::task::spawn_local(async move {
            let mut running = pin!(engine.run(wiring));
            while timeout(TTL / 20, &mut running).await.is_err() {
                let until = *lock(&stopped);
                sleep(until.saturating_sub(now())).await;
            }
        });
        Rc::new(client)
    }

    pub fn cut_off(&self) {
        *lock(&self.is_cut_until) = now() + up_to(2.0);
    }

    pub async fn kill(&self) {
        *lock(&self.is_stopped_until) = 1000 * TTL;
        sleep(TTL / 20).await;
    }

    pub fn stop(&self) {
        *lock(&self.is_stopped_until) = now() + up_to(3.0);
    }

    /// It has no timeout.
    pub async fn acquire(&self, keys: Vec<Key>, limit: Limit) -> Result<Hold, BackendError> {
        let (sender, mut events) = unbounded_channel();
        let was_told = Arc::new(AtomicBool::new(false));
        let told = was_told.clone();
        let listener = Arc::new(move |event| {
            told.fetch_or(matches!(event, BackendEvent::Lost(_)), Relaxed);
            let _ = sender.send(event);
        });
        let request = BackendRequest::new(ClaimRecord::new(keys.clone(), limit), None);
        let claim = self.backend.submit(request, listener)?;
        loop {
            match events.recv().await.unwrap() {
                BackendEvent::Granted { fence } => {
                    return Ok(Hold {
                        claim,
                        was_told,
                        keys,
                        limit,
                        fence: fence.unwrap(),
                    });
                }
                BackendEvent::Busy(_) => {}
                BackendEvent::Failed(error) => return Err(error),
                other => panic!("a wait ended in {other:?}"),
            }
        }
    }
}

impl Hold {
    pub fn is_lost(&self) -> bool {
        self.was_told.load(Relaxed) || self.claim.loss().is_some()
    }
}

impl History {
    fn begin(&mut self, hold: &Rc<Hold>) {
        self.holds += 1;
        self.at_work.push(hold.clone());
        for key in &hold.keys {
            let is_on_key = |other: &&Rc<Hold>| other.keys.contains(key) && !other.is_lost();
            let holders = Vec::from_iter(self.at_work.iter().filter(is_on_key));
            let admits = |holder: &&Rc<Hold>| holders.len() <= holder.limit.get() as usize;
            assert!(holders.iter().all(admits), "an overlap at {:?}", now());

            // Holders that are granted together may start in any order.
            let (highest, exclusive) = self.fences.entry(key.clone()).or_default();
            if hold.limit == Limit::EXCLUSIVE {
                *exclusive = *highest;
            }
            assert!(hold.fence > *exclusive, "a fence fell at {:?}", now());
            *highest = hold.fence.max(*highest);
            if hold.limit == Limit::EXCLUSIVE {
                *exclusive = hold.fence;
            }
        }
    }

    fn end(&mut self, hold: &Rc<Hold>) {
        self.losses += usize::from(hold.is_lost());
        self.at_work.retain(|other| !Rc::ptr_eq(other, hold));
    }
}

/// Takes some of `keys` again and again, until it is `end` or a request fails. Some holds are long, some
/// waits are given up, and the app may be paused before it looks.
pub async fn app(
    client: Rc<Client>,
    keys: Vec<Key>,
    end: Duration,
    history: Rc<RefCell<History>>,
) -> Result<(), BackendError> {
    let now_and_then = |chance: u8, long, short| {
        up_to(if fastrand::u8(..chance) == 0 {
            long
        } else {
            short
        })
    };
    while now() < end {
        let count = fastrand::usize(1..=keys.len().min(3));
        let chosen = fastrand::choose_multiple(keys.iter().cloned(), count);
        let limits = [Limit::EXCLUSIVE, Limit::new(2).unwrap(), Limit::SHARED];
        let request = client.acquire(chosen, limits[fastrand::usize(..5).saturating_sub(2)]);
        if fastrand::u8(..5) == 0 {
            timeout(up_to(0.01), request).await.ok().transpose()?;
            continue;
        }
        let hold = Rc::new(request.await?);
        sleep(now_and_then(20, 1.5, 0.0)).await;
        if !hold.is_lost() {
            history.borrow_mut().begin(&hold);
            sleep(now_and_then(10, 3.0, 0.05)).await;
        }
        history.borrow_mut().end(&hold);
        drop(hold);
        // A release reaches the disk only with a later call, so a crash in this pause undoes it.
        sleep(up_to(0.3)).await;
    }
    Ok(())
}

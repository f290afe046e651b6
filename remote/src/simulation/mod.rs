//! Real sessions and drivers on a virtual clock, under seeded faults.
//!
//! Two things must hold. No two holders overlap unless the first can tell that it is lost. And every wait
//! ends in a grant, since none here has a timeout.

mod world;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{Backend, BackendClaim, BackendEvent, BackendRequest, ClaimRecord, Limit};
use keylatch::raw::lock;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};
use world::{Network, Server, TTL, now, up_to};

use crate::backend::Remote;

const CLIENTS: usize = 3;
const FAULTY_FOR: Duration = Duration::from_secs(900);

/// Which faults a run has.
#[derive(Clone, Copy, PartialEq)]
enum Faults {
    All,
    /// These lose no grant, so no hold may be lost either.
    CrashesOnly,
}

/// A claim that was granted, as its app sees it.
struct Hold {
    claim: Box<dyn BackendClaim>,
    was_told: Arc<AtomicBool>,
}

impl Hold {
    fn is_lost(&self) -> bool {
        self.was_told.load(Relaxed) || self.claim.loss().is_some()
    }
}

/// What the apps have done.
#[derive(Default)]
struct Record {
    /// The last holder of each key, while it is still at work.
    holders: BTreeMap<u8, Arc<Hold>>,
    losses: usize,
}

/// One process: its table, and the switches for its faults.
struct Client {
    backend: Arc<Remote>,
    is_cut_until: Arc<Mutex<Duration>>,
    is_stopped_until: Arc<Mutex<Duration>>,
}

impl Client {
    fn start(server: &Arc<Mutex<Server>>, faults: Faults) -> Self {
        let is_cut_until = Arc::<Mutex<Duration>>::default();
        let network = Network {
            server: server.clone(),
            is_bad_until: if faults == Faults::All {
                FAULTY_FOR
            } else {
                Duration::ZERO
            },
            is_cut_until: is_cut_until.clone(),
            has_answered: false,
        };
        let (backend, driver) = Remote::new(network, TTL, now);
        let is_stopped_until = Arc::<Mutex<Duration>>::default();
        let stopped = is_stopped_until.clone();
        tokio::task::spawn_local(async move {
            let mut running = pin!(driver.run());
            while timeout(TTL / 20, &mut running).await.is_err() {
                let until = *lock(&stopped);
                sleep(until.saturating_sub(now())).await;
            }
        });
        Self {
            backend: Arc::new(backend),
            is_cut_until,
            is_stopped_until,
        }
    }
}

async fn acquire(backend: &Remote, key: u8) -> Hold {
    let (sender, mut events) = unbounded_channel();
    let was_told = Arc::new(AtomicBool::new(false));
    let told = was_told.clone();
    let listener = Arc::new(move |event| {
        told.fetch_or(matches!(event, BackendEvent::Lost(_)), Relaxed);
        let _ = sender.send(event);
    });
    let record = ClaimRecord::new(vec![Key::new(&[key])], Limit::EXCLUSIVE);
    let claim = backend
        .submit(BackendRequest::new(record, None), listener)
        .unwrap();
    loop {
        match events.recv().await.unwrap() {
            BackendEvent::Granted { .. } => return Hold { claim, was_told },
            BackendEvent::Busy(_) => {}
            other => panic!("a wait with no timeout ended in {other:?}"),
        }
    }
}

/// Takes one key again and again. Some holds are long, and the app may be paused before it looks.
async fn app(backend: Arc<Remote>, key: u8, record: Arc<Mutex<Record>>) {
    while now() < FAULTY_FOR + TTL {
        let hold = Arc::new(acquire(&backend, key).await);
        sleep(up_to(if fastrand::u8(..10) == 0 { 1.5 } else { 0.0 })).await;
        if !hold.is_lost() {
            let earlier = lock(&record).holders.insert(key, hold.clone());
            assert!(
                earlier.is_none_or(|earlier| earlier.is_lost()),
                "two holders at {:?}",
                now()
            );
            sleep(up_to(if fastrand::u8(..4) == 0 { 3.0 } else { 0.05 })).await;
        }
        lock(&record).losses += usize::from(hold.is_lost());
        lock(&record)
            .holders
            .retain(|_, holder| !Arc::ptr_eq(holder, &hold));
        drop(hold);
        // A release reaches the disk only with a later call, so a crash in this pause undoes it.
        sleep(up_to(0.3)).await;
    }
}

/// Returns how many holds were lost.
async fn simulate(faults: Faults) -> usize {
    let server = Arc::<Mutex<Server>>::default();
    let record = Arc::<Mutex<Record>>::default();
    let clients = [(); CLIENTS].map(|()| Client::start(&server, faults));
    let mut apps = Vec::new();
    for client in &clients {
        for key in 0..2 {
            apps.push(tokio::task::spawn_local(app(
                client.backend.clone(),
                key,
                record.clone(),
            )));
        }
    }
    while now() < FAULTY_FOR {
        sleep(up_to(3.0)).await;
        let client = &clients[fastrand::usize(..CLIENTS)];
        let kind = match faults {
            Faults::All => fastrand::u8(..4),
            Faults::CrashesOnly => 0,
        };
        match kind {
            0 => lock(&server).crash(),
            1 => lock(&server).fail_over(),
            2 => *lock(&client.is_cut_until) = now() + up_to(2.0),
            _ => *lock(&client.is_stopped_until) = now() + up_to(3.0),
        }
    }
    for app in apps {
        timeout(30 * TTL, app)
            .await
            .expect("a wait does not end")
            .unwrap();
    }
    lock(&record).losses
}

fn run(seed: u64, faults: Faults) -> usize {
    let on_own_thread = move || {
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        tokio::task::LocalSet::new().block_on(&runtime.unwrap(), simulate(faults))
    };
    std::thread::spawn(on_own_thread)
        .join()
        .unwrap_or_else(|_| panic!("seed {seed} failed"))
}

#[test]
fn holders_never_overlap_unawares_and_every_wait_ends() {
    let losses: usize = (0..40).map(|seed| run(seed, Faults::All)).sum();
    assert!(losses > 40, "the faults were too mild to test much");
}

#[test]
fn a_crash_that_undoes_a_release_loses_no_other_hold() {
    for seed in 0..20 {
        assert_eq!(run(seed, Faults::CrashesOnly), 0, "seed {seed}");
    }
}

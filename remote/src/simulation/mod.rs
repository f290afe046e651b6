//! Real sessions and drivers on a virtual clock, under seeded faults.
//!
//! Three things must hold. No key has too many holders, unless the earlier ones can tell that they are lost.
//! Fences rise. And every wait that is not given up ends in a grant.

// Each group imports only from the groups above it.
mod network;

mod apps;
mod bucket;
mod database;

mod old_client;

use std::cell::RefCell;
use std::convert::identity;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use apps::{Client, History, app};
use bucket::Bucket;
use database::Server;
use keylatch::Key;
use keylatch::backend::{BackendError, BackendErrorKind, Limit};
use keylatch::raw::lock;
use network::{Network, TTL, now, up_to};
use old_client::OldClient;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::object::{Object, Shard};

const FAULTY_FOR: Duration = Duration::from_secs(900);
const NEVER: Duration = Duration::ZERO;

type App = JoinHandle<Result<(), BackendError>>;

fn key(number: usize) -> Key {
    Key::new(number.to_string().as_bytes())
}

/// Four keys. In a bucket, two of them share an object.
fn keys() -> Vec<Key> {
    let shard = |key: &Key| Shard::of(key.as_bytes());
    let neighbour = (3..).map(key).find(|other| shard(other) == shard(&key(0)));
    (0..3).map(key).chain(neighbour).collect()
}

fn in_bucket(bucket: Network<Bucket>) -> Object<Network<Bucket>> {
    Object { bucket }
}

fn start_apps(clients: &[Rc<Client>], history: &Rc<RefCell<History>>) -> Vec<App> {
    let twice = clients.iter().chain(clients).cloned();
    let start = |client| spawn_local(app(client, keys(), FAULTY_FOR + TTL, history.clone()));
    twice.map(start).collect()
}

/// Strikes now and then, until the faults are over.
async fn strike(clients: &[Rc<Client>], mut fault: impl FnMut(&Client)) {
    sleep(TTL / 10).await;
    while now() < FAULTY_FOR {
        sleep(up_to(3.0)).await;
        fault(&clients[fastrand::usize(..clients.len())]);
    }
}

fn cut_off_or_stop(client: &Client) {
    if fastrand::bool() {
        client.cut_off();
    } else {
        client.stop();
    }
}

async fn outcomes(apps: Vec<App>) -> Vec<Result<(), BackendError>> {
    let mut outcomes = Vec::new();
    for app in apps {
        let ended = timeout(30 * TTL, app).await.expect("a wait does not end");
        outcomes.push(ended.unwrap());
    }
    outcomes
}

/// Runs apps that must all succeed. Returns how many holds were lost.
async fn losses(clients: &[Rc<Client>], fault: impl FnMut(&Client)) -> usize {
    let history = Rc::default();
    let apps = start_apps(clients, &history);
    strike(clients, fault).await;
    for outcome in outcomes(apps).await {
        outcome.unwrap();
    }
    history.take().losses
}

fn run<T: Send + 'static>(seed: u64, simulate: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    let on_own_thread = move || {
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        tokio::task::LocalSet::new().block_on(&runtime.unwrap(), simulate())
    };
    std::thread::spawn(on_own_thread)
        .join()
        .unwrap_or_else(|_| panic!("seed {seed} failed"))
}

/// `SEEDS=1000 cargo test -p keylatch-remote --lib simulation` runs more.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn in_a_database_holders_never_overlap_unawares_and_every_wait_ends() {
    let simulate = async || {
        let server = Arc::<Mutex<Server>>::default();
        let clients = [(); 3].map(|()| Client::start(&server, FAULTY_FOR, identity));
        let fault = |client: &Client| match fastrand::u8(..4) {
            0 => lock(&server).crash(),
            1 => lock(&server).fail_over(),
            _ => cut_off_or_stop(client),
        };
        losses(&clients, fault).await
    };
    let losses: usize = seeds(40).map(|seed| run(seed, simulate)).sum();
    assert!(losses > 40, "the faults were too mild to test much");
}

#[test]
fn a_crash_that_undoes_a_release_loses_no_other_hold() {
    let simulate = async || {
        let server = Arc::<Mutex<Server>>::default();
        let clients = [(); 3].map(|()| Client::start(&server, NEVER, identity));
        losses(&clients, |_| lock(&server).crash()).await
    };
    for seed in seeds(20) {
        assert_eq!(run(seed, simulate), 0, "seed {seed}");
    }
}

#[test]
fn in_a_bucket_holders_never_overlap_unawares_and_every_wait_ends() {
    let simulate = async || {
        let bucket = Arc::default();
        let clients = [(); 3].map(|()| Client::start(&bucket, FAULTY_FOR, in_bucket));
        losses(&clients, cut_off_or_stop).await
    };
    let losses: usize = seeds(10).map(|seed| run(seed, simulate)).sum();
    // About ten. Sessions have random names, so a seed does not fix the number.
    assert!(losses > 1, "the faults were too mild to test much");
}

#[test]
fn at_one_write_a_second_a_crowd_of_waiters_costs_nobody_a_lease() {
    run(0, async || {
        let bucket = Arc::<Mutex<Bucket>>::default();
        lock(&bucket).least_write_interval = Duration::from_secs(1);
        let take_turn = |length| {
            let client = Client::start(&bucket, NEVER, in_bucket);
            spawn_local(async move {
                let hold = client.acquire(vec![key(0)], Limit::EXCLUSIVE).await?;
                sleep(length).await;
                assert!(!hold.is_lost());
                Ok(())
            })
        };
        let mut apps = vec![take_turn(2 * TTL)];
        sleep(TTL / 10).await;
        apps.extend((0..20).map(|_| take_turn(Duration::ZERO)));
        assert!(outcomes(apps).await.iter().all(Result::is_ok));
    });
}

#[test]
fn a_dead_waiter_is_out_of_the_way_within_the_ttl_though_the_key_stays_held() {
    run(0, async || {
        let bucket = Arc::default();
        let [holder, dead, reader] = [(); 3].map(|()| Client::start(&bucket, NEVER, in_bucket));
        let _hold = holder.acquire(keys(), Limit::SHARED).await.unwrap();
        let mut dead_wait = pin!(dead.acquire(keys(), Limit::EXCLUSIVE));
        assert!(timeout(TTL / 2, &mut dead_wait).await.is_err());
        dead.kill().await;
        let mut wait = pin!(reader.acquire(vec![key(0)], Limit::SHARED));
        assert!(timeout(TTL / 2, &mut wait).await.is_err());
        assert!(timeout(TTL / 2, wait).await.is_ok());
    });
}

#[test]
fn old_clients_hold_until_the_change_over_and_are_refused_after_it() {
    let simulate = async || {
        let bucket = Arc::default();
        let history = Rc::<RefCell<History>>::default();
        let old = Client::start(&bucket, FAULTY_FOR, OldClient);
        let old_apps = start_apps(std::slice::from_ref(&old), &history);
        // Now and then the two versions race to make the object.
        sleep(up_to(0.1) * fastrand::u32(..2)).await;
        let new = [(); 2].map(|()| Client::start(&bucket, FAULTY_FOR, in_bucket));
        let new_apps = start_apps(&new, &history);
        strike(&[old, new[0].clone()], cut_off_or_stop).await;
        assert!(outcomes(new_apps).await.iter().all(Result::is_ok));
        assert!(history.borrow().holds > 0);
        let is_refused = |outcome: Result<(), BackendError>| {
            outcome.is_err_and(|error| error.kind() == BackendErrorKind::Unsupported)
        };
        outcomes(old_apps).await.into_iter().all(is_refused)
    };
    // An old client that never pauses can keep the old object until it is done.
    let refusals = seeds(8).filter(|seed| run(*seed, simulate)).count();
    assert!(
        refusals > 1,
        "too few runs changed over while it was at work"
    );
}

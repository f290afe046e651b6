//! The WASM engine. `js/engine-interface.ts` says what each function does.
//!
//! It imports nothing and never calls JavaScript, so no callback can re-enter it or throw through it.
#![cfg(target_family = "wasm")]

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use keylatch::raw::{Settings, Table, set_now};
use keylatch_engine::{Batches, Client, Options};
use wasm_bindgen::prelude::*;

/// A fifth of the size of the default allocator.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

/// All that the engine keeps for one WASM instance.
struct State {
    client: Client,
    batches: Batches,
    /// The secret for the hash of keys.
    seed: [u64; 2],
    /// Where JavaScript writes keys.
    scratch: Vec<u8>,
    /// Where it reads the last report.
    report: Vec<u8>,
}

// It lasts as long as the instance, so no code is needed to drop it.
thread_local!(static STATE: RefCell<Option<ManuallyDrop<State>>> = const { RefCell::new(None) });

fn with<R>(f: impl FnOnce(&mut State) -> R) -> R {
    STATE.with_borrow_mut(|state| f(state.as_mut().expect("start comes first")))
}

/// Sets the core's clock, and then calls `f`.
fn at<R>(now_ms: f64, f: impl FnOnce(&mut State) -> R) -> R {
    set_now((now_ms * 1e6) as u64);
    with(f)
}

/// The arguments are four random words, for the seed.
#[wasm_bindgen]
pub fn start(a: u32, b: u32, c: u32, d: u32) {
    let join = |high: u32, low: u32| (u64::from(high) << 32) | u64::from(low);
    let seed = [join(a, b), join(c, d)];
    let state = State {
        client: Client::new(0, None),
        batches: Default::default(),
        seed,
        scratch: Default::default(),
        report: Default::default(),
    };
    STATE.with_borrow_mut(|slot| *slot = Some(ManuallyDrop::new(state)));
}

#[wasm_bindgen]
pub fn scratch(size: usize) -> usize {
    with(|state| {
        state.scratch = vec![0; size];
        state.scratch.as_mut_ptr() as usize
    })
}

#[wasm_bindgen]
pub fn open(max_waiters: f64) -> u32 {
    let settings = Settings {
        max_waiters: max_waiters as usize,
        ..Settings::default()
    };
    with(|state| {
        state
            .client
            .open(Arc::new(Table::with_seed(settings, state.seed)))
    })
}

#[wasm_bindgen]
pub fn close(table: u32) {
    with(|state| state.client.close(table));
}

#[wasm_bindgen]
pub fn take(table: u32, length: usize, limit: f64, now: f64) -> f64 {
    at(now, |state| {
        state.client.take(table, &state.scratch[..length], limit)
    })
}

#[wasm_bindgen]
pub fn request(
    table: u32,
    length: usize,
    limit: f64,
    flags: u32,
    lease_ms: f64,
    timeout_ms: f64,
    now: f64,
) -> f64 {
    let options = Options {
        limit,
        flags,
        lease_ms,
        timeout_ms,
    };
    at(now, |state| {
        state
            .client
            .request(table, &state.scratch[..length], options)
    })
}

#[wasm_bindgen]
pub fn release(id: f64, now: f64) -> f64 {
    at(now, |state| state.client.release(id))
}

#[wasm_bindgen]
pub fn step(id: f64, waited_ms: f64, timeout_ms: f64, warn_after_ms: f64, now: f64) -> f64 {
    at(now, |state| {
        state.client.step(id, waited_ms, timeout_ms, warn_after_ms)
    })
}

#[wasm_bindgen]
pub fn next_notice() -> f64 {
    with(|state| state.client.next_notice())
}

#[wasm_bindgen]
pub fn end_lease(id: f64, now: f64) {
    at(now, |state| state.client.end_lease(id));
}

#[wasm_bindgen]
pub fn revoke_overdue(table: u32, own_too: bool, now: f64) -> f64 {
    at(now, |state| state.client.revoke_overdue(table, own_too))
}

#[wasm_bindgen]
pub fn is_held(id: f64) -> bool {
    with(|state| state.client.is_held(id))
}

#[wasm_bindgen]
pub fn is_locked(table: u32, length: usize) -> i32 {
    with(|state| state.client.is_locked(table, &state.scratch[..length]))
}

#[wasm_bindgen]
pub fn snapshot(table: u32, now: f64) {
    at(now, |state| state.client.snapshot(table));
}

/// Returns its length.
#[wasm_bindgen]
pub fn take_report() -> usize {
    with(|state| {
        state.report = state.client.take_report();
        state.report.len()
    })
}

#[wasm_bindgen]
pub fn report_address() -> usize {
    with(|state| state.report.as_ptr() as usize)
}

#[wasm_bindgen]
pub fn open_batch(limit: f64, concurrency: f64, keep_going: bool) -> u32 {
    with(|state| {
        state
            .batches
            .open(limit, concurrency, keep_going, state.seed)
    })
}

#[wasm_bindgen]
pub fn add_to_batch(batch: u32, length: usize) {
    with(|state| state.batches.add(batch, &state.scratch[..length]));
}

#[wasm_bindgen]
pub fn call_batch(batch: u32, method: u32, argument: f64) -> f64 {
    with(|state| state.batches.call(batch, method, argument))
}

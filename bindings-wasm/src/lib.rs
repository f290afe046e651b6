//! The WASM engine. `bindings-node/js/engine.ts` says what each function does.
//!
//! It imports nothing and never calls JavaScript, so no callback can re-enter it or throw through it.
#![cfg(target_family = "wasm")]

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use keylatch::raw::{Settings, Table, set_now};
use keylatch_engine::{Client, Options, Plans};
use wasm_bindgen::prelude::*;

/// A fifth of the size of the default allocator.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

struct State {
    client: Client,
    plans: Plans,
    /// Where JavaScript writes keys.
    scratch: Vec<u8>,
    /// Where it reads the last report.
    report: Vec<u8>,
}

// It lasts as long as the instance, so no code is needed to drop it.
thread_local!(static STATE: RefCell<Option<ManuallyDrop<State>>> = const { RefCell::new(None) });

#[inline(always)]
fn with<R>(f: impl FnOnce(&mut State) -> R) -> R {
    STATE.with_borrow_mut(|state| f(state.as_mut().expect("start comes first")))
}

#[inline(always)]
fn at<R>(now_ms: f64, f: impl FnOnce(&mut State) -> R) -> R {
    set_now((now_ms * 1e6) as u64);
    with(f)
}

#[wasm_bindgen]
pub fn start() {
    let (client, plans) = (Client::new(0, None), Plans::default());
    let state = State { client, plans, scratch: Vec::new(), report: Vec::new() };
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
pub fn open(max_waiters: f64, a: u32, b: u32, c: u32, d: u32) -> u32 {
    let settings = Settings { max_waiters: max_waiters as usize, ..Settings::default() };
    let seed = [[a, b], [c, d]].map(|[high, low]| u64::from(high) << 32 | u64::from(low));
    with(|state| state.client.open(Arc::new(Table::with_seed(settings, seed))))
}

#[wasm_bindgen]
pub fn close(table: u32) {
    with(|state| state.client.close(table));
}

#[wasm_bindgen]
pub fn take(table: u32, length: usize, limit: f64, now: f64) -> f64 {
    let options = Options::from_limit(limit);
    at(now, |state| state.client.take(table, &state.scratch[..length], options))
}

#[wasm_bindgen]
pub fn request(table: u32, length: usize, limit: f64, flags: u32, lease_ms: f64, now: f64) -> f64 {
    let options = Options { limit, flags, lease_ms };
    at(now, |state| state.client.request(table, &state.scratch[..length], options))
}

#[wasm_bindgen]
pub fn release(table: u32, id: f64, now: f64) -> f64 {
    at(now, |state| state.client.release(table, id))
}

#[wasm_bindgen]
pub fn next_notice() -> f64 {
    with(|state| state.client.next_notice())
}

#[wasm_bindgen]
pub fn expire(table: u32, id: f64, take: bool, now: f64) -> f64 {
    at(now, |state| state.client.expire(table, id, take))
}

#[wasm_bindgen]
pub fn is_held(table: u32, id: f64) -> bool {
    with(|state| state.client.is_held(table, id))
}

#[wasm_bindgen]
pub fn is_locked(table: u32, length: usize) -> bool {
    with(|state| state.client.is_locked(table, &state.scratch[..length]))
}

/// Makes a report, or with no table the last refusal, and returns its length.
#[wasm_bindgen]
pub fn describe(table: i32, id: f64, now: f64) -> usize {
    at(now, |state| {
        state.report = match u32::try_from(table) {
            Ok(table) => state.client.describe(table, id),
            Err(_) => state.client.refusal(),
        };
        state.report.len()
    })
}

#[wasm_bindgen]
pub fn report() -> usize {
    with(|state| state.report.as_ptr() as usize)
}

#[wasm_bindgen]
pub fn open_plan(length: usize, limit: f64) -> u32 {
    with(|state| state.plans.open(&state.scratch[..length], limit))
}

#[wasm_bindgen]
pub fn step_plan(plan: u32, step: u32, item: u32) -> i32 {
    with(|state| state.plans.step(plan, step, item))
}

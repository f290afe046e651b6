//! `take` and `release` as bare C callbacks.
//!
//! A `#[napi]` method finds its object through a private property on every call, and these two are
//! called for every lock. `docs/performance.md` has the measurement.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::rc::Rc;

use keylatch_engine::Client;
use napi::bindgen_prelude::*;
use napi::sys::{self, napi_callback_info, napi_env, napi_value};

use crate::State;

pub fn functions<'env>(env: &'env Env, state: &Rc<RefCell<State>>) -> Result<Vec<Unknown<'env>>> {
    let data = Rc::as_ptr(state).cast_mut().cast();
    let create = |callback| {
        let mut function = null_mut();
        // SAFETY: `env` is this thread's. `data` stays valid for as long as JavaScript can run,
        // because the environment's clean-up hook owns a reference to it.
        unsafe {
            let name = c"hot".as_ptr();
            check_status!(sys::napi_create_function(
                env.raw(),
                name,
                3,
                callback,
                data,
                &mut function
            ))?;
            Unknown::from_napi_value(env.raw(), function)
        }
    };
    Ok(vec![create(Some(take))?, create(Some(release))?])
}

/// As in `js/engine.ts`.
const SHORT_KEY: usize = 256;

unsafe extern "C" fn take(env: napi_env, info: napi_callback_info) -> napi_value {
    let take = |client: &mut Client, table, key| {
        let (mut units, mut length) = ([0; SHORT_KEY + 1], 0);
        // SAFETY: Node writes no more than the buffer's size, and nothing if `key` is no string.
        unsafe {
            sys::napi_get_value_string_utf16(env, key, units.as_mut_ptr(), units.len(), &mut length)
        };
        let units = &units[..length];
        let mut ascii = [0; SHORT_KEY];
        ascii.iter_mut().zip(units).for_each(|(byte, unit)| *byte = *unit as u8);
        match units.iter().fold(0, |all, unit| all | unit) {
            ..0x80 => client.take(table, &ascii[..length]),
            _ => client.take(table, &encode(units)),
        }
    };
    // SAFETY: Node passes these for a function made by `functions`.
    unsafe { call(env, info, take) }
}

unsafe extern "C" fn release(env: napi_env, info: napi_callback_info) -> napi_value {
    let release = |client: &mut Client, table, value| {
        let mut id = 0.0;
        // SAFETY: `value` is an argument of the running call. If it is no number, `id` stays zero.
        unsafe { sys::napi_get_value_double(env, value, &mut id) };
        client.release(table, id)
    };
    // SAFETY: as in `take`.
    unsafe { call(env, info, release) }
}

/// UTF-8, except that a lone surrogate keeps its value, exactly as `js/wire.ts` does it.
fn encode(units: &[u16]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(3 * units.len());
    for decoded in char::decode_utf16(units.iter().copied()) {
        match decoded.map_err(|lone| lone.unpaired_surrogate()) {
            Ok(point) => bytes.extend(point.encode_utf8(&mut [0; 4]).bytes()),
            Err(unit) => {
                bytes.extend([0xed, 0x80 | (unit >> 6 & 0x3f) as u8, 0x80 | (unit & 0x3f) as u8])
            }
        }
    }
    bytes
}

/// Calls `body` with the table and the value that JavaScript passed. A result of zero is `undefined`.
///
/// # Safety
///
/// `env` and `info` are those of a running call to a function made by [`functions`].
#[inline(always)]
unsafe fn call(
    env: napi_env,
    info: napi_callback_info,
    body: impl FnOnce(&mut Client, u32, napi_value) -> f64,
) -> napi_value {
    let (mut count, mut args, mut data) = (2, [null_mut(); 2], null_mut());
    let (mut table, mut result) = (u32::MAX, null_mut());
    // SAFETY: `args` has room for `count` values, and Node fills in missing ones with `undefined`.
    // A conversion that fails leaves its default, which names no table. `data` is the state given
    // to `napi_create_function`, used only on this thread.
    unsafe {
        sys::napi_get_cb_info(env, info, &mut count, args.as_mut_ptr(), null_mut(), &mut data);
        sys::napi_get_value_uint32(env, args[0], &mut table);
        let state = &*data.cast::<RefCell<State>>();
        match catch_unwind(AssertUnwindSafe(|| {
            body(&mut state.borrow_mut().client, table, args[1])
        })) {
            Ok(0.0) => 0,
            Ok(value) => sys::napi_create_double(env, value, &mut result),
            Err(_) => {
                sys::napi_throw_error(env, std::ptr::null(), c"keylatch: internal error".as_ptr())
            }
        };
    }
    result
}

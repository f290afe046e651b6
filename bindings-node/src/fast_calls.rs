//! `take` and `release` as bare C callbacks.
//!
//! A `#[napi]` method finds its object through a private property on every call, and these are
//! called for every lock. Without this, an uncontended lock is slower than async-lock's.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::rc::Rc;

use napi::bindgen_prelude::*;
use napi::sys::{self, napi_callback_info, napi_env, napi_value};

use crate::state::State;

pub fn functions<'env>(env: &'env Env, state: &Rc<RefCell<State>>) -> Result<Vec<Unknown<'env>>> {
    let data = Rc::as_ptr(state).cast_mut().cast();
    let create = |callback| {
        let mut function = null_mut();
        // SAFETY: `env` is this thread's. `data` stays valid for as long as JavaScript can run,
        // because the environment's clean-up hook owns a reference to it.
        unsafe {
            let name = c"key".as_ptr();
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

/// As in `js/engine-interface.ts`.
const SHORT_KEY: usize = 256;

unsafe extern "C" fn take(env: napi_env, info: napi_callback_info) -> napi_value {
    let take = |state: &mut State, [table, key, limit]: [napi_value; 3]| {
        let mut ascii = [0; SHORT_KEY];
        let mut buffer = MaybeUninit::<[u16; SHORT_KEY + 1]>::uninit();
        let mut length = 0;
        // SAFETY: these are arguments of the running call. Node writes no more than the buffer's
        // size and says how much, which stays zero if `key` is no string.
        let (table, units, limit) = unsafe {
            let start = buffer.as_mut_ptr().cast();
            sys::napi_get_value_string_utf16(env, key, start, SHORT_KEY + 1, &mut length);
            (
                number(env, table),
                std::slice::from_raw_parts(start, length),
                number(env, limit),
            )
        };
        let mut all_bits = 0;
        for (byte, unit) in ascii.iter_mut().zip(units) {
            *byte = *unit as u8;
            all_bits |= unit;
        }
        let is_ascii = all_bits < 0x80;
        let encoded;
        let key = if is_ascii {
            &ascii[..length]
        } else {
            encoded = encode(units);
            &encoded
        };
        state.client.take(table as u32, key, limit)
    };
    // SAFETY: Node passes these for a function made by `functions`.
    unsafe { call(env, info, take) }
}

unsafe extern "C" fn release(env: napi_env, info: napi_callback_info) -> napi_value {
    let release = |state: &mut State, [id]: [napi_value; 1]| {
        // SAFETY: it is an argument of the running call.
        state.client.release(unsafe { number(env, id) })
    };
    // SAFETY: as in `take`.
    unsafe { call(env, info, release) }
}

/// Infinite if it is no number, which names no table and no request.
///
/// # Safety
///
/// `value` is an argument of a call that is running in `env`.
unsafe fn number(env: napi_env, value: napi_value) -> f64 {
    let mut number = f64::INFINITY;
    // SAFETY: the caller vouches for both.
    unsafe { sys::napi_get_value_double(env, value, &mut number) };
    number
}

/// UTF-8, except that a lone surrogate keeps its value, exactly as `js/wire.ts` does it.
fn encode(units: &[u16]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(3 * units.len());
    for decoded in char::decode_utf16(units.iter().copied()) {
        match decoded.map_err(|lone| lone.unpaired_surrogate()) {
            Ok(point) => bytes.extend(point.encode_utf8(&mut [0; 4]).bytes()),
            Err(unit) => bytes.extend([
                0xed,
                0x80 | (unit >> 6 & 0x3f) as u8,
                0x80 | (unit & 0x3f) as u8,
            ]),
        }
    }
    bytes
}

/// Calls `body` with what JavaScript passed. A result of zero is `undefined`.
///
/// # Safety
///
/// `env` and `info` are those of a running call to a function made by [`functions`].
unsafe fn call<const N: usize>(
    env: napi_env,
    info: napi_callback_info,
    body: impl FnOnce(&mut State, [napi_value; N]) -> f64,
) -> napi_value {
    let mut count = N;
    let mut args = [null_mut(); N];
    let mut data = null_mut();
    let mut result = null_mut();
    // SAFETY: `args` has room for `count` values, and Node fills in missing ones with `undefined`.
    // `data` is the state given to `napi_create_function`, used only on this thread.
    unsafe {
        sys::napi_get_cb_info(
            env,
            info,
            &mut count,
            args.as_mut_ptr(),
            null_mut(),
            &mut data,
        );
        let state = &*data.cast::<RefCell<State>>();
        match catch_unwind(AssertUnwindSafe(|| body(&mut state.borrow_mut(), args))) {
            Ok(0.0) => 0,
            Ok(value) => sys::napi_create_double(env, value, &mut result),
            Err(_) => {
                sys::napi_throw_error(env, std::ptr::null(), c"keylatch: internal error".as_ptr())
            }
        };
    }
    result
}

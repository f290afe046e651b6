//! `take` and `release` as bare C callbacks.
//!
//! A `#[napi]` method finds its object through a private property on every call, and these two are
//! called for every lock. `docs/performance.md` has the measurement.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::rc::Rc;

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

unsafe extern "C" fn take(env: napi_env, info: napi_callback_info) -> napi_value {
    let take = |state: &mut State, table, length| {
        state.with_scratch(length as u32, |client, key| client.take(table, key))
    };
    // SAFETY: Node passes these for a function made by `functions`.
    unsafe { call(env, info, take) }
}

unsafe extern "C" fn release(env: napi_env, info: napi_callback_info) -> napi_value {
    // SAFETY: as above.
    unsafe { call(env, info, |state, table, id| state.client.release(table, id)) }
}

/// Calls `body` with the two numbers that JavaScript passed. A result of zero is `undefined`.
///
/// # Safety
///
/// `env` and `info` are those of a running call to a function made by [`functions`].
#[inline(always)]
unsafe fn call(
    env: napi_env,
    info: napi_callback_info,
    body: impl FnOnce(&mut State, u32, f64) -> f64,
) -> napi_value {
    let (mut count, mut args, mut data) = (2, [null_mut(); 2], null_mut());
    let (mut table, mut number, mut result) = (u32::MAX, 0.0, null_mut());
    // SAFETY: `args` has room for `count` values, and Node fills in missing ones with `undefined`.
    // A conversion that fails leaves its default, which names no table. `data` is the state given
    // to `napi_create_function`, used only on this thread.
    unsafe {
        sys::napi_get_cb_info(env, info, &mut count, args.as_mut_ptr(), null_mut(), &mut data);
        sys::napi_get_value_uint32(env, args[0], &mut table);
        sys::napi_get_value_double(env, args[1], &mut number);
        let state = &*data.cast::<RefCell<State>>();
        match catch_unwind(AssertUnwindSafe(|| body(&mut state.borrow_mut(), table, number))) {
            Ok(0.0) => 0,
            Ok(value) => sys::napi_create_double(env, value, &mut result),
            Err(_) => {
                sys::napi_throw_error(env, std::ptr::null(), c"keylatch: internal error".as_ptr())
            }
        };
    }
    result
}

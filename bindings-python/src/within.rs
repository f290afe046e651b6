//! Requests that are made within a hold of another task or thread.

use keylatch::raw::{Actor, Limit};
use pyo3::prelude::*;

use crate::args::decode;
use crate::caller::Caller;
use crate::guard::{Guard, Outer};
use crate::options::Options;
use crate::report;

/// The actors whose holds a request may share.
pub fn reenters(py: Python, options: &Options, caller: &Caller) -> PyResult<Vec<Actor>> {
    let mut actors = caller.reenters.clone();
    if options.reentrant {
        for outer in outer_holds(py, options)? {
            actors.extend(outer.actors);
        }
    }
    Ok(actors)
}

/// Fails if the request would wait for ever for a hold that it is within.
pub fn check_deadlock(py: Python, options: &Options) -> PyResult<()> {
    if options.timeout.is_some() || !options.handle.get().settings.detect_deadlocks {
        return Ok(());
    }
    for outer in outer_holds(py, options)? {
        let enters = options.reentrant && outer.limit <= options.limit;
        if enters || outer.limit.min(options.limit) != Limit::EXCLUSIVE {
            continue;
        }
        let is_wanted =
            |keys: &[&[u8]]| outer.keys.iter().find(|key| keys.contains(&key.as_bytes()));
        if let Some(key) = options.keys.with_bytes(py, is_wanted)? {
            let key = decode(py, key.as_bytes())?;
            return Err(report::error(py, "deadlock_within", (key,)));
        }
    }
    Ok(())
}

/// The holds around a request that are in its own table.
fn outer_holds(py: Python, options: &Options) -> PyResult<Vec<Outer>> {
    let Some(guard) = &options.within else {
        return Ok(Vec::new());
    };
    let mut holds = guard.bind(py).cast::<Guard>()?.get().as_outer(py)?;
    holds.retain(|outer| std::ptr::eq(outer.handle.get().core(), options.handle.get().core()));
    Ok(holds)
}

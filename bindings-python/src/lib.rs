//! `keylatch._native`: converts values, waits on threads, and maps errors.
//!
//! No Python code runs while a lock of ours is held.

// Each group imports only from the groups above it.
mod done;
mod fork;
mod keys_for;
mod python_calls;

mod args;
mod caller;
mod report;

mod events;
mod wake;

mod handle;

mod errand;
mod options;

mod guard;

mod nesting;

mod wait;

mod request;

mod batch;
mod table;

use pyo3::prelude::*;

/// Answers the CDK adapters.
#[pyfunction]
fn order(py: Python, request: &str) -> String {
    py.detach(|| keylatch_order::handle(request))
}

#[pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::{
        batch::Scheduler,
        caller::callback_scope,
        errand::{Errand, start_flush, start_snapshot},
        events::use_loggers,
        guard::Guard,
        keys_for::keys_for,
        order,
        python_calls::use_hooks,
        request::{Request, queue, try_as_task},
        table::{Table, default_url, prepare_directory, resolve_url},
        wait::Wait,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn set_up(_module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::fork::register_handlers();
        Ok(())
    }
}

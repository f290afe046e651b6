//! `keylatch._native`: converts values, waits in Python's ways, and maps errors.
//!
//! Tables and mutexes are touched only while the thread is attached to the interpreter, and no
//! Python code runs under them. So when `os.fork` has stopped the other threads, none is locked.

mod args;
mod blocking;
mod caller;
mod commands;
mod events;
mod fork;
mod guard;
mod pending;
mod plan;
mod report;
mod request;
mod table;
mod task;
mod wake;

#[pyo3::pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::{
        caller::interlude,
        commands::{answer, run_command},
        fork::after_fork,
        guard::Guard,
        pending::{Pending, queue},
        plan::Plan,
        request::{Request, try_as_task},
        table::{Directory, Table},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

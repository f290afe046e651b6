//! `keylatch._native`: converts values, waits in Python's ways, and maps errors.
//!
//! Tables and mutexes are touched only while the thread is attached to the interpreter, and no
//! Python code runs under them. So when `os.fork` has stopped the other threads, none is locked.

mod args;
mod bare;
mod blocking;
mod caller;
mod commands;
mod events;
mod foreign;
mod fork;
mod guard;
mod methods;
mod pending;
mod plan;
mod report;
mod request;
mod spec;
mod table;
mod task;
mod task_numbers;
mod waiter;
mod wake;

#[pyo3::pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::{
        caller::interlude,
        commands::{answer, run_command},
        events::know_debugging_is_off,
        fork::after_fork,
        methods::override_lock,
        pending::{Pending, queue},
        plan::Plan,
        request::try_as_task,
        table::{Directory, Table},
        task::acquiring,
        task_numbers::{numbered_task, task_number},
        waiter::Waiter,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn set_up(module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::methods::set_up(module)
    }
}

//! What requests need of the `Locks` that made them.

use std::sync::Arc;
use std::time::Duration;

use keylatch::raw::{PerProcess, Settings, SharedTable, Table, Ticket};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::wake;

/// The base of `Table`, which adds the methods.
#[pyclass(frozen, subclass, module = "keylatch._native")]
pub struct Handle {
    pub core: PerProcess<Arc<Table>>,
    pub shared: Option<SharedTable>,
    pub settings: Settings,
    pub warn_after: Option<Duration>,
    pub on_event: Option<Py<PyAny>>,
    pub call_sites: bool,
}

impl Handle {
    /// The core's table. A forked child gets an empty one.
    pub fn core(&self) -> &Table {
        self.core.get_or_init(|| match &self.shared {
            Some(shared) => shared.open(self.settings),
            None => Arc::new(Table::new(self.settings)),
        })
    }

    pub fn is_in_store(&self) -> bool {
        matches!(self.shared, Some(SharedTable::Remote(_)))
    }

    /// Gives up a hold or a wait, and wakes whoever comes next.
    pub fn leave(&self, py: Python, ticket: Ticket) -> PyResult<()> {
        let (_, wakeups) = self.with_core(py, |core| core.leave(ticket));
        wake::run(wakeups)
    }

    /// Other threads run during a call that may reach a backend.
    pub fn with_core<R: Send>(&self, py: Python, call: impl FnOnce(&Table) -> R + Send) -> R {
        let core = self.core();
        if core.has_backend() {
            py.detach(|| call(core))
        } else {
            call(core)
        }
    }
}

#[pymethods]
impl Handle {
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.on_event)
    }
}

//! A hold, as Python code sees it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use keylatch::Owner;
use keylatch::raw::Ticket;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::args::Keys;
use crate::bare::{self, Bare, in_pyo3};
use crate::fork::FORKS;
use crate::spec::Spec;
use crate::table::Table;
use crate::{events, report, wake};

/// Holds keys until `release` is called or its `with` block ends, on any thread.
pub struct Guard {
    table: Py<Table>,
    pub keys: Keys,
    ticket: Mutex<Option<Ticket>>,
    forks: u64,
    /// Present if the hold was logged, so that its release is too.
    story: Option<Box<Story>>,
}

pub struct Story {
    label: Option<Py<PyString>>,
    since: Instant,
}

impl Guard {
    #[inline(always)]
    pub fn create<'py>(
        py: Python<'py>,
        spec: &Spec,
        ticket: Ticket,
        story: Option<Box<Story>>,
    ) -> PyResult<Bound<'py, Self>> {
        let (table, keys) = (spec.table.clone_ref(py), spec.keys.clone_ref(py));
        let (ticket, forks) = (Mutex::new(Some(ticket)), FORKS.load(Relaxed));
        bare::create(py, Self { table, keys, ticket, forks, story })
    }

    /// Logs the grant, and then gives the hold its final `owner`, if that differs.
    pub fn announce<'py>(
        py: Python<'py>,
        spec: &Spec,
        ticket: Ticket,
        waited: Duration,
        owner: Option<Owner>,
    ) -> PyResult<Bound<'py, Self>> {
        let core = &spec.table.get().core;
        let logged = spec.keys.to_tuple(py).and_then(|keys| {
            events::emit(py, "acquired", (keys, &spec.label, waited.as_secs_f64()))
        });
        if let Err(interrupt) = logged {
            wake::leave(py, core, ticket)?;
            return Err(interrupt);
        }
        if let Some(owner) = owner {
            core.assign(&ticket, owner);
        }
        let label = spec.label.as_ref().map(|label| label.clone_ref(py));
        Self::create(py, spec, ticket, Some(Box::new(Story { label, since: Instant::now() })))
    }

    fn tell_of_release(&self, py: Python, Story { label, since }: &Story) -> PyResult<()> {
        events::emit(
            py,
            "released",
            (self.keys.to_tuple(py)?, label, since.elapsed().as_secs_f64()),
        )
    }

    pub fn check_held(&self) -> PyResult<()> {
        let released = self.ticket.lock().is_none();
        if released {
            return Err(PyRuntimeError::new_err("this guard was released; acquire its keys again"));
        }
        Ok(())
    }

    /// A second call does nothing.
    #[inline(always)]
    pub fn release(&self, py: Python) -> PyResult<()> {
        let Some(ticket) = self.ticket.lock().take() else { return Ok(()) };
        wake::leave(py, &self.table.get().core, ticket)?;
        match self.story.as_deref() {
            Some(story) => in_pyo3(py, || self.tell_of_release(py, story)),
            None => Ok(()),
        }
    }

    pub fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        let state = if self.ticket.lock().is_some() { "held" } else { "released" };
        let keys = self.keys.to_tuple(py)?.repr()?;
        Ok(PyString::new(py, &format!("<keylatch.Guard {keys} {state}>")))
    }
}

impl Bare for Guard {
    #[inline(always)]
    fn discard(self, py: Python) {
        let Self { table, keys, ticket, forks, story } = self;
        // In a forked child an inherited guard holds nothing.
        if ticket.into_inner().is_some() && forks == FORKS.load(Relaxed) {
            let warn = || report::call(py, "leaked", (keys.to_tuple(py)?,));
            report::in_finalizer(py, || warn().map(drop));
        }
        story.and_then(|story| story.label).into_iter().for_each(|label| label.drop_ref(py));
        keys.discard(py);
        table.drop_ref(py);
    }
}

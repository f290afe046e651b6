//! A request's keys and options, checked.

use std::borrow::Cow;
use std::time::Duration;

use keylatch::Owner;
use keylatch::raw::{HoldOptions, Limit};
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

use crate::args::{self, Arg, Keys};
use crate::events;
use crate::handle::Handle;
use crate::python_calls::hook;

/// The arguments of one request, checked.
pub struct Options {
    pub handle: Py<Handle>,
    pub keys: Keys,
    pub limit: Limit,
    pub timeout: Option<Duration>,
    pub label: Option<Py<PyString>>,
    pub call_site: Option<Py<PyString>>,
    pub reentrant: bool,
    /// The guard of a hold that will not end until this request is done.
    pub within: Option<Py<PyAny>>,
}

impl Options {
    pub fn check(
        handle: &Bound<Handle>,
        keys: &Bound<PyAny>,
        [shared, limit, timeout, label, reentrant]: [Arg; 5],
    ) -> PyResult<Self> {
        Ok(Self {
            keys: Keys::new(keys)?,
            limit: args::limit(args::flag("shared", shared)?, limit)?,
            timeout: args::seconds("timeout", timeout)?,
            label: args::label(label)?,
            reentrant: args::flag("reentrant", reentrant)?,
            within: None,
            call_site: if handle.get().call_sites {
                hook(handle.py(), "call_site", ())?.extract()?
            } else {
                None
            },
            handle: handle.clone().unbind(),
        })
    }

    /// Calls `f` with the request in the core's terms.
    pub fn with_hold<R>(
        &self,
        py: Python,
        owner: Owner,
        f: impl FnOnce(&[&[u8]], &HoldOptions) -> R,
    ) -> PyResult<R> {
        let label = encode_if_given(py, &self.label)?;
        let call_site = encode_if_given(py, &self.call_site)?;
        let hold = HoldOptions {
            limit: self.limit,
            owner,
            label: label.as_deref(),
            call_site: call_site.as_deref(),
            ..HoldOptions::PLAIN
        };
        self.keys.with_bytes(py, |keys| f(keys, &hold))
    }

    pub fn wants_events(&self, py: Python) -> PyResult<bool> {
        events::are_wanted(py, self.handle.get().on_event.is_some())
    }

    /// Reports an event of this request. `why` says who is in the way, for the warning.
    pub fn emit(
        &self,
        py: Python,
        event: &str,
        duration: Duration,
        why: Option<Bound<PyAny>>,
    ) -> PyResult<()> {
        let listener = &self.handle.get().on_event;
        let keys = self.keys.to_tuple(py)?;
        events::emit(
            py,
            (
                listener,
                event,
                keys,
                &self.label,
                duration.as_secs_f64(),
                why.map(Bound::unbind),
                &self.call_site,
            ),
        )
    }

    pub fn clone_ref(&self, py: Python) -> Self {
        let text = |text: &Option<Py<PyString>>| text.as_ref().map(|text| text.clone_ref(py));
        let handle = self.handle.clone_ref(py);
        let keys = self.keys.clone_ref(py);
        let within = self.within.as_ref().map(|guard| guard.clone_ref(py));
        Self {
            handle,
            keys,
            within,
            label: text(&self.label),
            call_site: text(&self.call_site),
            ..*self
        }
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.handle)?;
        visit.call(&self.label)?;
        visit.call(&self.within)?;
        self.keys.traverse(visit)
    }
}

fn encode_if_given<'a>(
    py: Python<'a>,
    text: &'a Option<Py<PyString>>,
) -> PyResult<Option<Cow<'a, [u8]>>> {
    match text {
        Some(text) => args::encode(text.bind(py)).map(Some),
        None => Ok(None),
    }
}

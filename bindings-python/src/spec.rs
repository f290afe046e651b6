//! A checked request, and its tries.

use std::time::Duration;

use keylatch::Owner;
use keylatch::raw::{Actor, Ask, Limit};
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use crate::args::{self, Arg, Keys};
use crate::guard::Guard;
use crate::table::Table;
use crate::{caller, events};

pub struct Spec {
    pub table: Py<Table>,
    pub keys: Keys,
    pub limit: Limit,
    pub timeout: Option<Duration>,
    pub label: Option<Py<PyString>>,
    pub reentrant: bool,
}

/// Who makes a request.
pub struct Caller {
    /// Whoever has to run for the guard to be handed out.
    pub owner: Owner,
    /// Whether they go on owning the hold after that.
    pub scoped: bool,
    pub reenters: SmallVec<[Actor; 2]>,
}

impl Spec {
    pub fn check(
        table: &Bound<Table>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Self> {
        Ok(Self {
            table: table.clone().unbind(),
            keys: Keys::new(keys)?,
            limit: args::limit(args::flag("shared", shared)?, limit)?,
            timeout: args::seconds("timeout", timeout)?,
            label: args::label(label)?,
            reentrant: args::flag("reentrant", reentrant)?,
        })
    }

    #[inline]
    pub fn as_thread(&self, py: Python, scoped: bool) -> PyResult<Caller> {
        let mut reenters = SmallVec::new();
        if self.reentrant {
            // Plain code that a task calls is still that task.
            reenters = caller::stack(py)?;
            reenters.extend(caller::task(py)?);
        }
        Ok(Caller { owner: Owner::new(Some(caller::thread(py)?), None), scoped, reenters })
    }

    #[inline]
    pub fn as_task(&self, py: Python, task: Actor, scoped: bool) -> PyResult<Caller> {
        let reenters = self.reentrant.then_some(task).into_iter().collect();
        Ok(Caller { owner: Owner::new(Some(caller::thread(py)?), Some(task)), scoped, reenters })
    }

    /// Calls `f` with the request in the core's terms.
    #[inline]
    pub fn with_ask<R>(
        &self,
        py: Python,
        owner: Owner,
        reenters: &[Actor],
        f: impl FnOnce(&[&[u8]], &Ask) -> R,
    ) -> PyResult<R> {
        let label = self.label.as_ref().map(|label| args::encode(label.bind(py))).transpose()?;
        let ask = Ask { limit: self.limit, owner, label: label.as_deref(), lease: None, reenters };
        self.keys.with_bytes(py, |keys| f(keys, &ask))
    }

    /// Whether [`Spec::try_plain`] can stand in for [`Spec::try_hold`].
    #[inline(always)]
    pub fn is_plain(&self, py: Python) -> PyResult<bool> {
        Ok(self.keys.is_one() && self.label.is_none() && !self.reentrant && !events::debugging(py)?)
    }

    #[inline(always)]
    pub fn try_plain<'py>(
        &self,
        py: Python<'py>,
        owner: Owner,
    ) -> PyResult<Option<Bound<'py, Guard>>> {
        let ask = Ask { limit: self.limit, owner, ..Ask::PLAIN };
        let Some(key) = self.keys.only(py) else { return Ok(None) };
        match self.table.get().core.try_hold(&[key], &ask) {
            Some(ticket) => Guard::create(py, self, ticket, None).map(Some),
            None => Ok(None),
        }
    }

    pub fn try_hold<'py>(
        &self,
        py: Python<'py>,
        caller: &Caller,
    ) -> PyResult<Option<Bound<'py, Guard>>> {
        // While a log handler runs, the guard is still in this thread's hands.
        let debugging = events::debugging(py)?;
        let owner = if caller.scoped || debugging { caller.owner } else { Owner::NOBODY };
        let core = &self.table.get().core;
        let ticket =
            self.with_ask(py, owner, &caller.reenters, |keys, ask| core.try_hold(keys, ask))?;
        match ticket {
            Some(ticket) if debugging => {
                let owner = (!caller.scoped).then_some(Owner::NOBODY);
                Guard::announce(py, self, ticket, Duration::ZERO, owner).map(Some)
            }
            ticket => ticket.map(|ticket| Guard::create(py, self, ticket, None)).transpose(),
        }
    }

    pub fn clone_ref(&self, py: Python) -> Self {
        Self {
            table: self.table.clone_ref(py),
            keys: self.keys.clone_ref(py),
            label: self.label.as_ref().map(|label| label.clone_ref(py)),
            ..*self
        }
    }
}

//! What `Locks.lock` returns: a context manager for threads and tasks.

use keylatch::Owner;
use keylatch::raw::{Actor, Limit};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::args::Keys;
use crate::bare::{Bare, Value, in_pyo3};
use crate::guard::Guard;
use crate::spec::Spec;
use crate::table::Table;
use crate::{blocking, caller};

/// It can be kept and entered again, by any number of threads and tasks at once.
pub struct Request {
    pub spec: Spec,
    entered: Mutex<Blocks>,
}

/// The blocks that have been entered and not left, each with its task or thread.
#[derive(Default)]
struct Blocks {
    oldest: Option<Block>,
    /// Oldest first.
    others: Vec<Block>,
}

type Block = (Actor, Py<Guard>);

impl Blocks {
    /// Removes the latest block of `who` or, if it has none, the oldest.
    fn remove(&mut self, who: Option<Actor>) -> Option<Block> {
        if let Some(index) = self.others.iter().rposition(|(by, _)| Some(*by) == who) {
            return Some(self.others.remove(index));
        }
        let next = (!self.others.is_empty()).then(|| self.others.remove(0));
        std::mem::replace(&mut self.oldest, next)
    }
}

impl Request {
    #[inline(always)]
    pub fn new(spec: Spec) -> Self {
        Self { spec, entered: Mutex::default() }
    }

    /// A request with no options, if `key` is just one ordinary key.
    #[inline(always)]
    pub fn plain(table: &Bound<Table>, key: &Bound<PyAny>) -> Option<Self> {
        Some(Self::new(Spec {
            keys: Keys::one(key)?,
            table: table.clone().unbind(),
            limit: Limit::EXCLUSIVE,
            timeout: None,
            label: None,
            reentrant: false,
        }))
    }

    /// `__enter__`.
    #[inline(always)]
    pub fn enter_thread<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Guard>> {
        let (spec, thread) = (&self.spec, caller::thread(py)?);
        let owner = Owner::new(Some(thread), None);
        let guard = if spec.is_plain(py)? { spec.try_plain(py, owner)? } else { None };
        let guard = match guard {
            Some(guard) => guard,
            None => in_pyo3(py, || blocking::hold(py, spec, spec.as_thread(py, true)?))?,
        };
        self.enter(thread, &guard);
        Ok(guard)
    }

    /// `__exit__`.
    #[inline(always)]
    pub fn exit_thread(&self, py: Python) -> PyResult<()> {
        self.exit(py, || caller::thread(py).map(Some))
    }

    /// `__aexit__`.
    #[inline(always)]
    pub fn exit_task(&self, py: Python) -> PyResult<()> {
        self.exit(py, || caller::task(py))
    }

    #[inline(always)]
    pub fn enter(&self, by: Actor, guard: &Bound<Guard>) {
        let block = (by, guard.clone().unbind());
        match &mut *self.entered.lock() {
            Blocks { oldest: oldest @ None, .. } => *oldest = Some(block),
            Blocks { others, .. } => others.push(block),
        }
    }

    /// Releases the caller's latest block or, if it was entered elsewhere, the oldest.
    #[inline(always)]
    fn exit(&self, py: Python, who: impl FnOnce() -> PyResult<Option<Actor>>) -> PyResult<()> {
        let mut entered = self.entered.lock();
        let alone = entered.others.is_empty().then(|| entered.oldest.take());
        drop(entered);
        let block = match alone {
            Some(block) => block,
            None => in_pyo3(py, || who().map(|who| self.entered.lock().remove(who)))?,
        };
        let (_, guard) =
            block.ok_or_else(|| PyRuntimeError::new_err("this lock was not entered"))?;
        guard.into_bound(py).value().release(py)
    }
}

impl Bare for Request {
    #[inline(always)]
    fn discard(self, py: Python) {
        let (Spec { table, keys, label, .. }, blocks) = (self.spec, self.entered.into_inner());
        if let Some(oldest) = blocks.oldest {
            blocks.others.into_iter().chain([oldest]).for_each(|(_, guard)| guard.drop_ref(py));
        }
        label.into_iter().for_each(|label| label.drop_ref(py));
        keys.discard(py);
        table.drop_ref(py);
    }
}

/// A task's try.
#[pyfunction]
#[inline(always)]
pub fn try_as_task<'py>(
    request: &Bound<'py, Request>,
    task: Actor,
    scoped: bool,
) -> PyResult<Option<Bound<'py, Guard>>> {
    let (py, spec) = (request.py(), &request.value().spec);
    let owner = Owner::new(Some(caller::thread(py)?), Some(task));
    let guard = match spec.is_plain(py)? {
        true => spec.try_plain(py, if scoped { owner } else { Owner::NOBODY })?,
        false => in_pyo3(py, || spec.try_hold(py, &spec.as_task(py, task, scoped)?))?,
    };
    if let (Some(guard), true) = (&guard, scoped) {
        request.value().enter(task, guard);
    }
    Ok(guard)
}

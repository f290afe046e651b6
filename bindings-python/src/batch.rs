//! The core's batch scheduler, for `_batch.py`.

use std::sync::Mutex;

use keylatch::raw::{Batch, BatchSettings, lock, random_seed};
use pyo3::prelude::*;

use crate::args;
use crate::request::Request;

/// The core's order of one `map` or `stream`, for Python to drive.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Scheduler(Mutex<Batch>);

#[pymethods]
impl Scheduler {
    #[new]
    fn new(limit: &Bound<PyAny>, concurrency: &Bound<PyAny>, keep_going: bool) -> PyResult<Self> {
        let limit = args::count("limit", limit, 1)?;
        let concurrency = args::count("concurrency", concurrency, 1)?;
        let settings = BatchSettings {
            limit,
            concurrency,
            keep_going,
        };
        Ok(Self(Mutex::new(Batch::new(settings, random_seed()))))
    }

    fn add(&self, py: Python, request: &Request) -> PyResult<()> {
        request
            .options
            .keys
            .with_bytes(py, |keys| lock(&self.0).add(keys))
    }

    fn prioritise(&self) {
        lock(&self.0).prioritise();
    }

    fn wants_item(&self, unread: usize) -> bool {
        lock(&self.0).wants_item(unread)
    }

    fn next_to_ask(&self) -> Option<u64> {
        lock(&self.0).next_to_ask()
    }

    fn waiting(&self, index: u64) {
        lock(&self.0).waiting(index);
    }

    fn granted(&self, index: u64) -> bool {
        lock(&self.0).granted(index)
    }

    fn put_back(&self, index: u64) {
        lock(&self.0).put_back(index);
    }

    fn started(&self, index: u64) {
        lock(&self.0).started(index);
    }

    fn finished(&self, index: u64, failed: bool) {
        lock(&self.0).finished(index, failed);
    }

    fn stop(&self) {
        lock(&self.0).stop();
    }

    #[getter]
    fn is_stopped(&self) -> bool {
        lock(&self.0).is_stopped()
    }
}

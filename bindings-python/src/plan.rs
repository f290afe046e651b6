//! The core's batch order, for `_batch.py`.

use std::collections::HashMap;

use keylatch::raw;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::args;
use crate::bare::Value;
use crate::request::Request;

#[pyclass(frozen, module = "keylatch._native")]
pub struct Plan {
    order: Mutex<raw::Plan>,
    #[pyo3(get)]
    concurrency: usize,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        requests: Vec<Bound<Request>>,
        limit: &Bound<PyAny>,
        concurrency: &Bound<PyAny>,
    ) -> PyResult<Self> {
        let concurrency = args::count("concurrency", concurrency, 1)?;
        let mut numbers = HashMap::new();
        let mut number = |key: &&[u8]| {
            let next = numbers.len() as u32;
            *numbers.entry(key.to_vec()).or_insert(next)
        };
        let items = requests.iter().map(|request| {
            request
                .value()
                .spec
                .keys
                .with_bytes(request.py(), |keys| keys.iter().map(&mut number).collect())
        });
        let items = items.collect::<PyResult<Vec<Vec<u32>>>>()?;
        let order = raw::Plan::new(&items, args::count("limit", limit, 1)?);
        Ok(Self { order: Mutex::new(order), concurrency })
    }

    fn take(&self) -> Option<usize> {
        self.order.lock().take()
    }

    fn put_back(&self, index: usize) {
        self.order.lock().put_back(index);
    }

    fn started(&self, index: usize) {
        self.order.lock().started(index);
    }

    fn finished(&self, index: usize) {
        self.order.lock().finished(index);
    }
}

//! The native half of `keylatch.keys_for`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// `attributes` is the JSON of an object.
#[pyfunction]
pub fn keys_for(py: Python, type_name: &str, attributes: &str) -> PyResult<Vec<String>> {
    let found = py.detach(|| keylatch_config::keys_here(type_name, attributes));
    found.map_err(|why| PyValueError::new_err(why.to_string()))
}

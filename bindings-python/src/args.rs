//! Checks arguments, so that an error names the one at fault before anything is held.

use std::borrow::Cow;
use std::time::Duration;

use keylatch::raw::{Limit, check_key, check_key_count, finite};
use keylatch::{Error, MAX_KEY_BYTES, MAX_KEYS};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple,
};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::python_calls::hook;

/// An argument that the caller may leave out.
pub type Arg<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// The keys of a request, checked to be strings and within the limits.
pub enum Keys {
    /// A single key that is valid Unicode, which is the common case.
    One(Py<PyString>),
    Any(Py<PyTuple>),
}

impl Keys {
    pub fn new(keys: &Bound<PyAny>) -> PyResult<Self> {
        match keys.cast_exact::<PyString>() {
            Ok(key) if key.to_str().is_ok_and(|key| key.len() <= MAX_KEY_BYTES) => {
                Ok(Self::One(key.clone().unbind()))
            }
            _ => Self::any(keys),
        }
    }

    #[cold]
    fn any(keys: &Bound<PyAny>) -> PyResult<Self> {
        if keys.is_instance_of::<PyString>() {
            key("key", keys)?;
            return Ok(Self::Any(PyTuple::new(keys.py(), [keys])?.unbind()));
        }
        // These iterate too, and an empty one would quietly lock nothing.
        let is_mistake = keys.is_instance_of::<PyBytes>()
            || keys.is_instance_of::<PyByteArray>()
            || keys.is_instance_of::<PyDict>();
        let listed =
            if keys.is_exact_instance_of::<PyList>() || keys.is_exact_instance_of::<PyTuple>() {
                keys.clone()
            } else {
                hook(keys.py(), "listed", (keys, MAX_KEYS + 1))?
            };
        let items = match listed.try_iter() {
            Ok(items) if !is_mistake => items,
            _ => return Err(wrong_type("key", "a str or a list of str", keys)),
        };
        let items = items.take(MAX_KEYS + 1).collect::<PyResult<Vec<_>>>()?;
        if items.len() > MAX_KEYS {
            check_key_count(listed.len()?).map_err(too_big)?;
        }
        for item in &items {
            key("each key", item)?;
        }
        Ok(Self::Any(PyTuple::new(keys.py(), items)?.unbind()))
    }

    pub fn with_bytes<R>(&self, py: Python, f: impl FnOnce(&[&[u8]]) -> R) -> PyResult<R> {
        let keys = match self {
            Self::One(key) => return Ok(f(&[key.to_str(py)?.as_bytes()])),
            Self::Any(keys) => keys.bind(py),
        };
        let strings = keys.iter().map(|key| Ok(key.cast_into::<PyString>()?));
        let strings = strings.collect::<PyResult<SmallVec<[_; 4]>>>()?;
        let bytes = strings
            .iter()
            .map(encode)
            .collect::<PyResult<SmallVec<[_; 4]>>>()?;
        let slices: SmallVec<[&[u8]; 4]> = bytes.iter().map(AsRef::as_ref).collect();
        Ok(f(&slices))
    }

    /// The keys as they were given, without repeats.
    pub fn to_tuple<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keys = match self {
            Self::One(key) => return PyTuple::new(py, [key]),
            Self::Any(keys) => keys.bind(py),
        };
        let mut seen = std::collections::HashSet::new();
        let mut distinct = Vec::new();
        for item in keys {
            if seen.insert(key("each key", &item)?.into_owned()) {
                distinct.push(item);
            }
        }
        PyTuple::new(py, distinct)
    }

    pub fn clone_ref(&self, py: Python) -> Self {
        match self {
            Self::One(key) => Self::One(key.clone_ref(py)),
            Self::Any(keys) => Self::Any(keys.clone_ref(py)),
        }
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        match self {
            Self::One(_) => Ok(()),
            Self::Any(keys) => visit.call(keys),
        }
    }
}

pub fn key<'a>(name: &str, value: &'a Bound<PyAny>) -> PyResult<Cow<'a, [u8]>> {
    let text = value.cast().map_err(|_| wrong_type(name, "a str", value))?;
    let bytes = encode(text)?;
    check_key(&bytes).map_err(too_big)?;
    Ok(bytes)
}

/// UTF-8, with lone surrogates encoded like any other code point.
pub fn encode<'a>(text: &'a Bound<PyString>) -> PyResult<Cow<'a, [u8]>> {
    fn with_surrogates(text: &Bound<PyString>) -> PyResult<Vec<u8>> {
        let encode = text.py().get_type::<PyString>().getattr("encode")?;
        let bytes = encode.call1((text, "utf-8", "surrogatepass"))?;
        Ok(bytes.cast::<PyBytes>()?.as_bytes().to_vec())
    }
    match text.to_str() {
        Ok(text) => Ok(Cow::Borrowed(text.as_bytes())),
        Err(_) => with_surrogates(text).map(Cow::Owned),
    }
}

pub fn decode<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyString>> {
    PyString::from_encoded_object(
        &PyBytes::new(py, bytes),
        Some(c"utf-8"),
        Some(c"surrogatepass"),
    )
}

pub fn limit(shared: bool, limit: Arg) -> PyResult<Limit> {
    match (shared, limit) {
        (false, None) => Ok(Limit::EXCLUSIVE),
        (true, None) => Ok(Limit::SHARED),
        (true, Some(_)) => Err(PyValueError::new_err("shared and limit cannot be combined")),
        (false, Some(limit)) => {
            let holders = count("limit", limit, 1)?;
            Ok(Limit::new(holders as u64).unwrap_or(Limit::EXCLUSIVE))
        }
    }
}

/// A number as a float, which is infinite if it is too large. `None` if it is of the wrong type.
fn number(value: &Bound<PyAny>, must_be_whole: bool) -> PyResult<Option<f64>> {
    let is_plain = value.is_exact_instance_of::<PyInt>()
        || (!must_be_whole && value.is_exact_instance_of::<PyFloat>());
    if is_plain && let Ok(number) = value.extract() {
        return Ok(Some(number));
    }
    hook(value.py(), "as_float", (value, must_be_whole))?.extract()
}

/// A whole number, `least` or more. One too large to store stands for no limit.
pub fn count(name: &str, value: &Bound<PyAny>, least: usize) -> PyResult<usize> {
    let count = number(value, true)?.ok_or_else(|| wrong_type(name, "an int", value))?;
    if count < least as f64 {
        return Err(PyValueError::new_err(format!(
            "{name} must be at least {least}, not {count}"
        )));
    }
    Ok(count as usize)
}

/// A span in seconds. `None` for one that never ends.
pub fn seconds(name: &str, value: Arg) -> PyResult<Option<Duration>> {
    let Some(value) = value else { return Ok(None) };
    let seconds = number(value, false)?
        .ok_or_else(|| wrong_type(name, "a number of seconds or None", value))?;
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err(format!(
            "{name} must be 0 or more seconds, not {seconds}"
        )));
    }
    Ok(Duration::try_from_secs_f64(seconds).ok().and_then(finite))
}

pub fn flag(name: &str, value: Arg) -> PyResult<bool> {
    let Some(value) = value else { return Ok(false) };
    match value.cast::<PyBool>() {
        Ok(flag) => Ok(flag.is_true()),
        Err(_) => Err(wrong_type(name, "True or False", value)),
    }
}

pub fn label(value: Arg) -> PyResult<Option<Py<PyString>>> {
    let Some(value) = value else { return Ok(None) };
    let label = value
        .cast::<PyString>()
        .map_err(|_| wrong_type("label", "a str or None", value))?;
    Ok(Some(label.clone().unbind()))
}

pub fn wrong_type(name: &str, expected: &str, value: &Bound<PyAny>) -> PyErr {
    let actual = value
        .get_type()
        .name()
        .map(|name| name.to_string())
        .unwrap_or_default();
    PyTypeError::new_err(format!("{name} must be {expected}, not {actual}"))
}

fn too_big(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

//! Checks arguments, so that an error names the one at fault before anything is held.

use std::borrow::Cow;
use std::time::Duration;

use keylatch::raw::{Limit, check_key, check_key_count, finite};
use keylatch::{Error, MAX_KEY_BYTES, MAX_KEYS};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::report;

pub type Arg<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Strings, within the limits.
pub enum Keys {
    /// One that is valid Unicode.
    One(Py<PyString>),
    Any(Py<PyTuple>),
}

impl Keys {
    pub fn new(keys: &Bound<PyAny>) -> PyResult<Self> {
        Self::one(keys).map_or_else(|| Self::any(keys), Ok)
    }

    #[inline(always)]
    pub fn one(key: &Bound<PyAny>) -> Option<Self> {
        let key = key.cast_exact::<PyString>().ok()?;
        (key.to_str().ok()?.len() <= MAX_KEY_BYTES).then(|| Self::One(key.clone().unbind()))
    }

    #[inline(always)]
    pub fn is_one(&self) -> bool {
        matches!(self, Self::One(_))
    }

    #[inline(always)]
    pub fn only<'a>(&'a self, py: Python<'a>) -> Option<&'a [u8]> {
        match self {
            Self::One(key) => Some(key.bind(py).to_str().ok()?.as_bytes()),
            Self::Any(_) => None,
        }
    }

    #[inline(always)]
    pub fn discard(self, py: Python) {
        match self {
            Self::One(key) => key.drop_ref(py),
            Self::Any(keys) => keys.drop_ref(py),
        }
    }

    fn any(keys: &Bound<PyAny>) -> PyResult<Self> {
        if keys.is_instance_of::<PyString>() {
            key("key", keys)?;
            return Ok(Self::Any(PyTuple::new(keys.py(), [keys])?.unbind()));
        }
        // These iterate too, and an empty one would quietly lock nothing.
        let mistake = keys.is_instance_of::<PyBytes>()
            || keys.is_instance_of::<PyByteArray>()
            || keys.is_instance_of::<PyDict>();
        let listed =
            if keys.is_exact_instance_of::<PyList>() || keys.is_exact_instance_of::<PyTuple>() {
                keys.clone()
            } else {
                report::call(keys.py(), "listed", (keys, MAX_KEYS + 1))?
            };
        let Some(items) = listed.try_iter().ok().filter(|_| !mistake) else {
            return Err(wrong_type("key", "a str or a list of str", keys));
        };
        let items = items.take(MAX_KEYS + 1).collect::<PyResult<Vec<_>>>()?;
        if items.len() > MAX_KEYS {
            check_key_count(keys.len().unwrap_or(items.len())).map_err(too_big)?;
        }
        for item in &items {
            key("each key", item)?;
        }
        Ok(Self::Any(PyTuple::new(keys.py(), items)?.unbind()))
    }

    #[inline]
    pub fn with_bytes<R>(&self, py: Python, f: impl FnOnce(&[&[u8]]) -> R) -> PyResult<R> {
        let keys = match self {
            Self::One(key) => return Ok(f(&[key.to_str(py)?.as_bytes()])),
            Self::Any(keys) => keys.bind(py),
        };
        let strings = keys.iter().map(|key| Ok(key.cast_into::<PyString>()?));
        let strings = strings.collect::<PyResult<SmallVec<[_; 4]>>>()?;
        let bytes = strings.iter().map(encode).collect::<PyResult<SmallVec<[_; 4]>>>()?;
        Ok(f(&bytes.iter().map(|key| &**key).collect::<SmallVec<[_; 4]>>()))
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

    #[inline(always)]
    pub fn clone_ref(&self, py: Python) -> Self {
        match self {
            Self::One(key) => Self::One(key.clone_ref(py)),
            Self::Any(keys) => Self::Any(keys.clone_ref(py)),
        }
    }
}

pub fn key<'a>(name: &str, value: &'a Bound<PyAny>) -> PyResult<Cow<'a, [u8]>> {
    let bytes = encode(value.cast().map_err(|_| wrong_type(name, "a str", value))?)?;
    check_key(&bytes).map_err(too_big)?;
    Ok(bytes)
}

/// UTF-8, with lone surrogates encoded like any other code point.
#[inline]
pub fn encode<'a>(text: &'a Bound<PyString>) -> PyResult<Cow<'a, [u8]>> {
    #[cold]
    fn with_surrogates(text: &Bound<PyString>) -> PyResult<Vec<u8>> {
        let encode = text.py().get_type::<PyString>().getattr("encode")?;
        Ok(encode.call1((text, "utf-8", "surrogatepass"))?.cast::<PyBytes>()?.as_bytes().to_vec())
    }
    match text.to_str() {
        Ok(text) => Ok(Cow::Borrowed(text.as_bytes())),
        Err(_) => with_surrogates(text).map(Cow::Owned),
    }
}

pub fn decode<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyString>> {
    PyString::from_encoded_object(&PyBytes::new(py, bytes), Some(c"utf-8"), Some(c"surrogatepass"))
}

#[inline]
pub fn limit(shared: bool, limit: Arg) -> PyResult<Limit> {
    match (shared, limit) {
        (false, None) => Ok(Limit::EXCLUSIVE),
        (true, None) => Ok(Limit::SHARED),
        (true, Some(_)) => Err(PyValueError::new_err("shared and limit cannot be combined")),
        (false, Some(limit)) => {
            Ok(Limit::new(count("limit", limit, 1)? as u64).unwrap_or(Limit::EXCLUSIVE))
        }
    }
}

/// A whole number, `least` or more. One too large to store stands for no limit.
pub fn count(name: &str, value: &Bound<PyAny>, least: usize) -> PyResult<usize> {
    let count = match value.extract::<usize>() {
        Ok(count) if !value.is_instance_of::<PyBool>() => Some(count),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            value.gt(0)?.then_some(usize::MAX)
        }
        _ => return Err(wrong_type(name, "an int", value)),
    };
    let too_small =
        || PyValueError::new_err(format!("{name} must be at least {least}, not {value}"));
    count.filter(|count| *count >= least).ok_or_else(too_small)
}

/// A span in seconds. `None` for one that never ends.
#[inline]
pub fn seconds(name: &str, value: Arg) -> PyResult<Option<Duration>> {
    let Some(value) = value else { return Ok(None) };
    let seconds = match value.extract::<f64>() {
        Ok(seconds) if !value.is_instance_of::<PyBool>() => seconds,
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            if value.gt(0)? {
                f64::INFINITY
            } else {
                f64::NEG_INFINITY
            }
        }
        _ => return Err(wrong_type(name, "a number of seconds or None", value)),
    };
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err(format!(
            "{name} must be 0 or more seconds, not {seconds}"
        )));
    }
    Ok(Duration::try_from_secs_f64(seconds).ok().and_then(finite))
}

#[inline]
pub fn flag(name: &str, value: Arg) -> PyResult<bool> {
    let Some(value) = value else { return Ok(false) };
    Ok(value.cast::<PyBool>().map_err(|_| wrong_type(name, "True or False", value))?.is_true())
}

#[inline]
pub fn label(value: Arg) -> PyResult<Option<Py<PyString>>> {
    let Some(value) = value else { return Ok(None) };
    let label =
        value.cast::<PyString>().map_err(|_| wrong_type("label", "a str or None", value))?;
    Ok(Some(label.clone().unbind()))
}

#[cold]
fn wrong_type(name: &str, expected: &str, value: &Bound<PyAny>) -> PyErr {
    let actual = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("{name} must be {expected}, not {actual}"))
}

#[cold]
fn too_big(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

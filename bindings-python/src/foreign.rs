//! Every call that runs Python code goes through here.
//!
//! Before 3.14, Python ends a daemon thread that wants the GIL during shutdown with `pthread_exit`.
//! Unwinding through Rust then aborts the process. These calls put the thread to sleep instead, as
//! 3.14 does. PyO3 does that only for its own ways to attach.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::hint::black_box;
use std::mem::{forget, transmute};
use std::sync::OnceLock;

use pyo3::BoundObject;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

type Object = *mut PyObject;

/// A tuple, or `()`.
pub trait Arguments<'py>: IntoPyObject<'py, Target = PyTuple, Error: Into<PyErr>> {}
impl<'py, T: IntoPyObject<'py, Target = PyTuple, Error: Into<PyErr>>> Arguments<'py> for T {}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    type Declared = unsafe extern "C" fn(Object, Object) -> Object;
    type Real = unsafe extern "C-unwind" fn(Object, Object) -> Object;
    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?;
    // SAFETY: the types differ only in that one may unwind. The thread is attached, both objects
    // are alive, and the result is a new reference or an error.
    unsafe {
        let call = black_box(transmute::<Declared, Real>(ffi::PyObject_CallObject));
        let result = or_sleep(|| call(function.as_ptr(), arguments.as_ptr()));
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

pub fn call_method<'py>(
    object: &Bound<'py, PyAny>,
    name: impl IntoPyObject<'py, Target = PyString>,
    arguments: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&object.getattr(name)?, arguments)
}

pub fn import<'py>(py: Python<'py>, name: &CStr) -> PyResult<Bound<'py, PyAny>> {
    type Declared = unsafe extern "C" fn(*const c_char) -> Object;
    type Real = unsafe extern "C-unwind" fn(*const c_char) -> Object;
    // SAFETY: as in `call`.
    unsafe {
        let import = black_box(transmute::<Declared, Real>(ffi::PyImport_ImportModule));
        Bound::from_owned_ptr_or_err(py, or_sleep(|| import(name.as_ptr())))
    }
}

pub fn import_once<'py>(
    py: Python<'py>,
    kept: &'static OnceLock<Py<PyAny>>,
    name: &CStr,
) -> PyResult<&'py Bound<'py, PyAny>> {
    if let Some(module) = kept.get() {
        return Ok(module.bind(py));
    }
    let module = import(py, name)?;
    Ok(kept.get_or_init(|| module.unbind()).bind(py))
}

/// The callers hide their functions from the compiler, which has been told that none unwinds.
#[inline(always)]
fn or_sleep(call: impl FnOnce() -> Object) -> Object {
    struct Sleep;
    impl Drop for Sleep {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let sleep = Sleep;
    let result = call();
    forget(sleep);
    result
}

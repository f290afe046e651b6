//! Calling Python code: the functions of `_hooks.py`, and callbacks.
//!
//! Before 3.14, Python ends a daemon thread that wants the GIL during shutdown with `pthread_exit`.
//! Unwinding through Rust then aborts the process. [`call`] puts the thread to sleep instead, as 3.14
//! does. PyO3 does that only for its own ways to attach.

use std::sync::OnceLock;

use pyo3::BoundObject;
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

/// A tuple, or `()`.
pub trait Arguments<'py>: IntoPyObject<'py, Target = PyTuple, Error: Into<PyErr>> {}
impl<'py, T: IntoPyObject<'py, Target = PyTuple, Error: Into<PyErr>>> Arguments<'py> for T {}

/// The Python functions that this module calls, and the modules that have been imported.
struct Hooks {
    functions: Py<PyDict>,
    modules: Py<PyDict>,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// The package calls this as it is imported, so that no lock ever has to import anything.
#[pyfunction]
pub fn use_hooks(functions: Py<PyDict>, modules: Py<PyDict>) {
    let _ = HOOKS.set(Hooks { functions, modules });
}

pub fn hook<'py>(
    py: Python<'py>,
    name: &str,
    arguments: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&find_hook(py, name)?, arguments)
}

fn find_hook<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let function = HOOKS
        .get()
        .and_then(|hooks| hooks.functions.bind(py).get_item(name).ok()?);
    function.ok_or_else(|| PyRuntimeError::new_err("keylatch has not been imported"))
}

pub fn is_imported(module: &Bound<PyString>) -> bool {
    let Some(hooks) = HOOKS.get() else {
        return false;
    };
    let modules = hooks.modules.bind(module.py());
    modules.contains(module).unwrap_or(false)
}

#[allow(unsafe_code)]
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    type Declared = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    type MayUnwind = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    struct SleepIfUnwound;
    impl Drop for SleepIfUnwound {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?;
    // SAFETY: the types differ only in that one may unwind, which `black_box` keeps the compiler from
    // ruling out. The thread is attached, both objects are alive, and the result is a new reference.
    unsafe {
        let call = std::hint::black_box(std::mem::transmute::<Declared, MayUnwind>(
            ffi::PyObject_CallObject,
        ));
        let sleep = SleepIfUnwound;
        let result = call(function.as_ptr(), arguments.as_ptr());
        std::mem::forget(sleep);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

/// Runs Python code while an object is being freed, when an exception may be on its way up.
pub fn in_finalizer(body: impl FnOnce(Python) -> PyResult<()>) {
    Python::try_attach(|py| {
        let unwinding = PyErr::take(py);
        if let Err(error) = body(py) {
            error.write_unraisable(py, None);
        }
        if let Some(error) = unwinding {
            error.restore(py);
        }
    });
}

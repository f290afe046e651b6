//! The methods of the classes in `bare.rs`, and `Locks.lock`, as C callbacks into safe code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::exceptions::{PyStopIteration, PyTypeError};
use pyo3::ffi::{self, Py_ssize_t, PyGetSetDef, PyMethodDef, PyMethodDefPointer, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::bare::{Value, call, create, define, in_pyo3};
use crate::guard::Guard;
use crate::request::Request;
use crate::table::Table;
use crate::task::Awaitable;

/// Defines callbacks that take an object of the given class, and ignore their other arguments.
macro_rules! callbacks {
    ($(fn $name:ident($py:ident, $object:ident: $class:ty $(, $ignored:ty)*) $body:block)*) => {$(
        unsafe extern "C" fn $name(object: *mut PyObject $(, _: $ignored)*) -> *mut PyObject {
            let body = |$object: &Bound<$class>| {
                let $py = $object.py();
                $body
            };
            // SAFETY: `set_up` gives it to that class alone.
            unsafe { call(object, body) }
        }
    )*};
}

callbacks! {
    fn request_keys(py, request: Request, *mut c_void) {
        Ok(in_pyo3(py, || request.value().spec.keys.to_tuple(py))?.into_ptr())
    }
    fn request_enter(py, request: Request, *mut PyObject) {
        Ok(request.value().enter_thread(py)?.into_ptr())
    }
    fn request_exit(py, request: Request, *mut *mut PyObject, Py_ssize_t) {
        request.value().exit_thread(py).map(|()| py.None().into_ptr())
    }
    fn request_aenter(py, request: Request, *mut PyObject) {
        Ok(create(py, Awaitable::hold(request.clone().unbind(), true))?.into_ptr())
    }
    fn request_aexit(py, request: Request, *mut *mut PyObject, Py_ssize_t) {
        request.value().exit_task(py)?;
        Ok(Awaitable::nothing(py)?.into_ptr())
    }

    fn guard_keys(py, guard: Guard, *mut c_void) {
        Ok(in_pyo3(py, || guard.value().keys.to_tuple(py))?.into_ptr())
    }
    fn guard_release(py, guard: Guard, *mut PyObject) {
        guard.value().release(py).map(|()| py.None().into_ptr())
    }
    fn guard_enter(_py, guard: Guard, *mut PyObject) {
        guard.value().check_held().map(|()| guard.clone().into_ptr())
    }
    fn guard_exit(py, guard: Guard, *mut *mut PyObject, Py_ssize_t) {
        guard.value().release(py).map(|()| py.None().into_ptr())
    }
    fn guard_aenter(py, guard: Guard, *mut PyObject) {
        guard.value().check_held()?;
        Ok(create(py, Awaitable::Guard(guard.clone().unbind()))?.into_ptr())
    }
    fn guard_aexit(py, guard: Guard, *mut *mut PyObject, Py_ssize_t) {
        guard.value().release(py)?;
        Ok(Awaitable::nothing(py)?.into_ptr())
    }
    fn guard_repr(py, guard: Guard) {
        Ok(in_pyo3(py, || guard.value().describe(py))?.into_ptr())
    }

    fn awaitable_await(_py, awaitable: Awaitable) {
        Ok(Awaitable::start(awaitable)?.into_ptr())
    }
    fn awaitable_next(py, awaitable: Awaitable) {
        if let Some(guard) = awaitable.value().finish(py) {
            // SAFETY: the thread is attached, and both objects are alive.
            unsafe { ffi::PyErr_SetObject(ffi::PyExc_StopIteration, guard.as_ptr()) };
        }
        Ok(null_mut())
    }
    fn awaitable_send_method(py, awaitable: Awaitable, *mut *mut PyObject, Py_ssize_t) {
        Err(PyStopIteration::new_err(awaitable.value().finish(py).map(Bound::unbind)))
    }
}

/// `__next__` without the exception, which `await` uses before 3.12.
unsafe extern "C" fn awaitable_send(
    object: *mut PyObject,
    _value: *mut PyObject,
    result: *mut *mut PyObject,
) -> ffi::PySendResult {
    let finish = |awaitable: &Bound<Awaitable>| {
        let py = awaitable.py();
        Ok(awaitable.value().finish(py).map_or_else(|| py.None().into_ptr(), Bound::into_ptr))
    };
    // SAFETY: `set_up` gives it to that class alone, and Python passes room for the result.
    unsafe {
        *result = call(object, finish);
        if (*result).is_null() {
            ffi::PySendResult::PYGEN_ERROR
        } else {
            ffi::PySendResult::PYGEN_RETURN
        }
    }
}

/// PyO3's own `Table.lock`, for any call but one with just a key.
static ANY_LOCK: OnceLock<ffi::PyCFunctionFastWithKeywords> = OnceLock::new();

unsafe extern "C" fn table_lock(
    table: *mut PyObject,
    arguments: *const *mut PyObject,
    count: Py_ssize_t,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: `override_lock` gives it only to a `Table`, with the flags that PyO3's method has. Python
    // keeps the `count` arguments alive.
    unsafe {
        call(table, |this: &Bound<Table>| {
            let is_just_a_key = count == 1 && names.is_null();
            let key = is_just_a_key.then(|| Borrowed::from_ptr(this.py(), *arguments));
            match key.and_then(|key| Request::plain(this, &key)) {
                Some(request) => Ok(create(this.py(), request)?.into_ptr()),
                None => Ok(ANY_LOCK.wait()(table, arguments, count, names)),
            }
        })
    }
}

pub fn set_up(module: &Bound<PyModule>) -> PyResult<()> {
    let request = [
        doc(
            c"Holds keys for a `with` or `async with` block. It can be kept and entered again, by \
              any number of threads and tasks at once.",
        ),
        keys(request_keys),
        methods([
            no_arguments(c"__enter__", request_enter, c"__enter__($self, /)\n--\n\n"),
            any_arguments(
                c"__exit__",
                request_exit,
                c"__exit__($self, kind, error, traceback, /)\n--\n\n",
            ),
            no_arguments(c"__aenter__", request_aenter, c"__aenter__($self, /)\n--\n\n"),
            any_arguments(
                c"__aexit__",
                request_aexit,
                c"__aexit__($self, kind, error, traceback, /)\n--\n\n",
            ),
        ]),
    ];
    let release = c"release($self, /)\n--\n\nRelease the keys. A second call does nothing.";
    let guard = [
        doc(c"Holds keys until `release` is called or its `with` block ends, on any thread."),
        keys(guard_keys),
        methods([
            no_arguments(c"release", guard_release, release),
            no_arguments(c"__enter__", guard_enter, c"__enter__($self, /)\n--\n\n"),
            any_arguments(c"__exit__", guard_exit, c"__exit__($self, /, *_exception)\n--\n\n"),
            no_arguments(c"__aenter__", guard_aenter, c"__aenter__($self, /)\n--\n\n"),
            any_arguments(c"__aexit__", guard_aexit, c"__aexit__($self, /, *_exception)\n--\n\n"),
        ]),
        (ffi::Py_tp_repr, guard_repr as _),
    ];
    let awaitable = [
        methods([any_arguments(c"send", awaitable_send_method, c"send($self, value, /)\n--\n\n")]),
        (ffi::Py_am_await, awaitable_await as _),
        (ffi::Py_tp_iter, ffi::PyObject_SelfIter as _),
        (ffi::Py_am_send, awaitable_send as _),
        (ffi::Py_tp_iternext, awaitable_next as _),
    ];
    let py = module.py();
    // SAFETY: the five slots named here have the callbacks that they call for. The helpers below
    // check the other signatures, and leak their lists.
    unsafe {
        module.add("Request", define::<Request>(py, c"keylatch.Request", &request)?)?;
        module.add("Guard", define::<Guard>(py, c"keylatch.Guard", &guard)?)?;
        define::<Awaitable>(py, c"keylatch._native.Awaitable", &awaitable)?;
    }
    Ok(())
}

type Slot = (c_int, *mut c_void);

fn doc(text: &'static CStr) -> Slot {
    (ffi::Py_tp_doc, text.as_ptr().cast_mut().cast())
}

fn keys(get: ffi::getter) -> Slot {
    let (name, doc) = (c"keys".as_ptr(), c"The keys, without repeats.".as_ptr());
    let keys = PyGetSetDef { name, get: Some(get), doc, ..PyGetSetDef::default() };
    (ffi::Py_tp_getset, vec![keys, PyGetSetDef::default()].leak().as_mut_ptr().cast())
}

fn methods<const N: usize>(methods: [PyMethodDef; N]) -> Slot {
    let list = Vec::from_iter(methods.into_iter().chain([PyMethodDef::zeroed()]));
    (ffi::Py_tp_methods, list.leak().as_mut_ptr().cast())
}

fn no_arguments(
    name: &'static CStr,
    function: ffi::PyCFunction,
    doc: &'static CStr,
) -> PyMethodDef {
    let (ml_meth, ml_flags) = (PyMethodDefPointer { PyCFunction: function }, ffi::METH_NOARGS);
    PyMethodDef { ml_name: name.as_ptr(), ml_meth, ml_flags, ml_doc: doc.as_ptr() }
}

fn any_arguments(
    name: &'static CStr,
    function: ffi::PyCFunctionFast,
    doc: &'static CStr,
) -> PyMethodDef {
    let (ml_meth, ml_flags) =
        (PyMethodDefPointer { PyCFunctionFast: function }, ffi::METH_FASTCALL);
    PyMethodDef { ml_name: name.as_ptr(), ml_meth, ml_flags, ml_doc: doc.as_ptr() }
}

/// Gives a subclass of `Table` the quick `lock`. Python has a shortcut for calling a C method, but
/// only on an object of the very class that defines it.
#[pyfunction]
pub fn override_lock(locks: &Bound<PyType>) -> PyResult<()> {
    let py = locks.py();
    if !locks.is_subclass_of::<Table>()? {
        return Err(PyTypeError::new_err("this is no subclass of Table"));
    }
    let original = py.get_type::<Table>().call0()?.getattr("lock")?;
    let (signature, doc) = (original.getattr("__text_signature__")?, original.getattr("__doc__")?);
    let definition = Box::leak(Box::new(PyMethodDef {
        ml_name: c"lock".as_ptr(),
        ml_meth: PyMethodDefPointer { PyCFunctionFastWithKeywords: table_lock },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: CString::new(format!("lock{signature}\n--\n\n{doc}"))?.into_raw(),
    }));
    // SAFETY: the thread is attached. The flags tell the original's real signature, and the
    // definition lasts for ever.
    let replacement = unsafe {
        assert_eq!(ffi::PyCFunction_GetFlags(original.as_ptr()), definition.ml_flags);
        let function = ffi::PyCFunction_GetFunction(original.as_ptr()).expect("it has flags");
        let function = PyMethodDefPointer { PyCFunction: function }.PyCFunctionFastWithKeywords;
        ANY_LOCK.get_or_init(|| function);
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(locks.as_type_ptr(), definition))?
    };
    locks.setattr("lock", replacement)
}

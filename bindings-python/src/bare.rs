//! Classes made with the C API, for the three kinds of object that every `with` or `async with` makes.
//!
//! PyO3's ways to make, call and free an object are general, and cost more than the
//! lock. `docs/performance.md` has the measurement. `methods.rs` gives the classes their methods.
//!
//! In their calls PyO3 does not know that the thread is attached, and would put off releasing any
//! `Py` that is dropped. So the short paths use `Bound` or `drop_ref`, and others run [`in_pyo3`].
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::PyTypeInfo;
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::{self, PyObject, PyType_Slot};
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{DerefToPyAny, PyType};

use crate::guard::Guard;
use crate::request::Request;
use crate::task::Awaitable;

/// The value in an object. It is never moved or borrowed mutably, and any thread may use it.
pub trait Bare: Class + Send + Sync {
    /// Drops it, without leaving a `Py` to PyO3. It must not use [`in_pyo3`]: before 3.13 that can
    /// crash while a thread that was started from C is freeing its locals.
    fn discard(self, py: Python);
}

pub trait Class: PyTypeInfo {
    fn class() -> &'static OnceLock<Py<PyType>>;
}

macro_rules! classes {
    ($($value:ty),*) => {$(
        impl Class for $value {
            #[inline(always)]
            fn class() -> &'static OnceLock<Py<PyType>> {
                static CLASS: OnceLock<Py<PyType>> = OnceLock::new();
                &CLASS
            }
        }
        // SAFETY: it is always the same class, which only `define` makes, and for this value.
        unsafe impl PyTypeInfo for $value {
            #[inline(always)]
            fn type_object_raw(_: Python) -> *mut ffi::PyTypeObject {
                Self::class().get().expect("the import defined it").as_ptr().cast()
            }
        }
        impl DerefToPyAny for $value {}
    )*};
}

classes!(Request, Guard, Awaitable);

#[repr(C)]
struct Object<T> {
    head: PyObject,
    value: T,
}

/// Makes the class, unless an earlier import has. It has no constructor and can have no subclass, so
/// each of its objects comes from [`create`].
///
/// # Safety
///
/// Each slot holds what its number calls for, and that lasts for ever.
pub unsafe fn define<T: Bare>(
    py: Python,
    name: &'static CStr,
    slots: &[(c_int, *mut c_void)],
) -> PyResult<&'static Py<PyType>> {
    if let Some(class) = T::class().get() {
        return Ok(class);
    }
    let last = [(ffi::Py_tp_dealloc, free::<T> as *mut c_void), (0, null_mut())];
    let slots = slots.iter().chain(&last).map(|&(slot, pfunc)| PyType_Slot { slot, pfunc });
    let mut slots = Vec::from_iter(slots);
    let mut spec = ffi::PyType_Spec {
        name: name.as_ptr(),
        basicsize: size_of::<Object<T>>() as c_int,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the thread is attached, the caller vouches for its slots, and the list ends in a zero.
    let class = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec))? };
    let class = class.cast_into()?.unbind();
    Ok(T::class().get_or_init(|| class))
}

#[inline(always)]
pub fn create<T: Bare>(py: Python<'_>, value: T) -> PyResult<Bound<'_, T>> {
    const { assert!(align_of::<Object<T>>() <= 8, "Python's allocator promises no more") };
    // SAFETY: the thread is attached. The block has the size of the class, which the collector does
    // not track, and both of its parts are written before anyone sees it.
    unsafe {
        let object = ffi::PyObject_Malloc(size_of::<Object<T>>()).cast::<Object<T>>();
        if object.is_null() {
            value.discard(py);
            return Err(PyMemoryError::new_err(()));
        }
        (&raw mut (*object).value).write(value);
        let object = ffi::PyObject_Init(object.cast(), T::type_object_raw(py));
        Ok(Bound::from_owned_ptr(py, object).cast_into_unchecked())
    }
}

/// What `Bound::get` is to a PyO3 class.
pub trait Value<T> {
    fn value(&self) -> &T;
}

impl<T: Bare> Value<T> for Bound<'_, T> {
    #[inline(always)]
    fn value(&self) -> &T {
        // SAFETY: the object came from `create`, and this reference keeps it alive.
        unsafe { &(*self.as_ptr().cast::<Object<T>>()).value }
    }
}

unsafe extern "C" fn free<T: Bare>(object: *mut PyObject) {
    // SAFETY: the object came from `create`. Python calls this once, attached, when nothing refers
    // to it. An object owns a reference to its class.
    unsafe {
        let value = (&raw const (*object.cast::<Object<T>>()).value).read();
        let class = ffi::Py_TYPE(object);
        ffi::PyObject_Free(object.cast());
        ffi::Py_DECREF(class.cast());
        drop(catch_unwind(AssertUnwindSafe(|| value.discard(Python::assume_attached()))));
    }
}

/// Calls `body` on `object`, and gives its result in the C API's way.
///
/// # Safety
///
/// Python is calling a method of `T`'s class on `object`.
#[inline(always)]
pub unsafe fn call<'py, T: PyTypeInfo>(
    object: *mut PyObject,
    body: impl FnOnce(&Bound<'py, T>) -> PyResult<*mut PyObject>,
) -> *mut PyObject {
    // SAFETY: Python attaches before a call, checks the object's class, and keeps the object alive.
    let object = unsafe { Borrowed::from_ptr(Python::assume_attached(), object).cast_unchecked() };
    let error = match catch_unwind(AssertUnwindSafe(|| body(&object))) {
        Ok(Ok(result)) => return result,
        Ok(Err(error)) => error,
        Err(_) => PanicException::new_err("keylatch: internal error"),
    };
    in_pyo3(object.py(), || error.restore(object.py()));
    null_mut()
}

/// Runs `body` with PyO3 aware that the thread is attached.
#[inline(never)]
pub fn in_pyo3<R>(_attached: Python, body: impl FnOnce() -> R) -> R {
    // SAFETY: the thread is attached already, so this cannot block, even during shutdown.
    unsafe { Python::attach_unchecked(|_| body()) }
}

//! A mutex for short sections that run no Python code. Where there is a GIL, that is the mutex.
//!
//! A `with` would otherwise lock three real ones, and an `async with` seven.

use std::ops::DerefMut;

use pyo3::Python;

#[derive(Default)]
pub struct Exclusive<T>(Inner<T>);

#[cfg(Py_GIL_DISABLED)]
type Inner<T> = parking_lot::Mutex<T>;
#[cfg(not(Py_GIL_DISABLED))]
type Inner<T> = std::cell::RefCell<T>;

// SAFETY: this build loads only into an interpreter with a GIL, and `lock` asks for proof of it.
// Its guard is not `Send`, so PyO3 does not let it into a section that has given the GIL up.
#[cfg(not(Py_GIL_DISABLED))]
#[allow(unsafe_code)]
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    #[inline(always)]
    pub const fn new(value: T) -> Self {
        Self(Inner::new(value))
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, _attached: Python<'a>) -> impl DerefMut<Target = T> {
        #[cfg(Py_GIL_DISABLED)]
        return self.0.lock();
        #[cfg(not(Py_GIL_DISABLED))]
        self.0.borrow_mut()
    }

    #[inline(always)]
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

//! The switch that lets loom run the real code, and keeps thread parking out of the WASM build.

#[cfg(not(any(loom, target_family = "wasm")))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::{sync::atomic::AtomicBool, thread},
};

#[cfg(loom)]
use loom::sync as base;
#[cfg(loom)]
pub(crate) use loom::{sync::atomic::AtomicBool, thread};
#[cfg(target_family = "wasm")]
use std::sync as base;

#[cfg(any(loom, target_family = "wasm"))]
pub(crate) use base::MutexGuard;

#[cfg(any(loom, target_family = "wasm"))]
#[derive(Default)]
pub(crate) struct Mutex<T>(base::Mutex<T>);

#[cfg(any(loom, target_family = "wasm"))]
impl<T> Mutex<T> {
    #[cfg(loom)]
    pub(crate) fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

//! A list that is mostly short enough to need no allocation. On WASM, size matters more.

#[cfg(not(target_family = "wasm"))]
pub type Few<T, const N: usize> = smallvec::SmallVec<[T; N]>;
#[cfg(target_family = "wasm")]
pub type Few<T, const N: usize> = Vec<T>;

/// A copy of `items`. `SmallVec`'s own `clone` and `from` go through an iterator, which is slower.
#[inline]
pub(crate) fn few<T: Copy, const N: usize>(items: &[T]) -> Few<T, N> {
    #[cfg(not(target_family = "wasm"))]
    return smallvec::SmallVec::from_slice(items);
    #[cfg(target_family = "wasm")]
    items.to_vec()
}

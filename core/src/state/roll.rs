//! A list in order of arrival that anyone can leave cheaply.

use std::collections::VecDeque;

/// Items under rising ids. Removal from the middle leaves a gap, so that it moves nothing; gaps are
/// swept once they outnumber the items, which keeps the cost per item and the memory bounded.
pub(super) struct Roll<T> {
    /// Sorted by id. Neither end is a gap.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Roll<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Roll<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<&T> {
        self.slots.front()?.1.as_ref()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.slots.iter().filter_map(|(_, item)| item.as_ref())
    }

    pub fn push(&mut self, id: u64, item: T) {
        debug_assert!(self.slots.back().is_none_or(|(last, _)| *last < id));
        self.slots.push_back((id, Some(item)));
        self.len += 1;
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        self.slots[self.index(id)?].1.as_ref()
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        let index = self.index(id)?;
        self.slots[index].1.as_mut()
    }

    pub fn remove(&mut self, id: u64) -> Option<T> {
        let index = self.index(id)?;
        let item = self.slots[index].1.take()?;
        self.len -= 1;
        while self.slots.pop_front_if(|(_, item)| item.is_none()).is_some() {}
        while self.slots.pop_back_if(|(_, item)| item.is_none()).is_some() {}
        if self.slots.capacity() > 8 * self.len + 64 || self.slots.len() > 2 * self.len + 8 {
            self.slots.retain(|(_, item)| item.is_some());
            self.slots.shrink_to(2 * self.len + 8);
        }
        Some(item)
    }

    fn index(&self, id: u64) -> Option<usize> {
        // Ids rise by one at least, so this is the last place it can be, and mostly where it is.
        let furthest = id.checked_sub(self.slots.front()?.0)?;
        let furthest = furthest.min(self.slots.len() as u64 - 1) as usize;
        if self.slots[furthest].0 == id {
            return Some(furthest);
        }
        self.slots.binary_search_by_key(&id, |(id, _)| *id).ok()
    }
}

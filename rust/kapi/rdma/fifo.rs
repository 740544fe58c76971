// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed capacity. An element stays where it is until it is popped.

use kernel::prelude::*;

/// A ring buffer whose cells are allocated once.
pub(super) struct Fifo<T> {
    cells: KVVec<Option<T>>,
    head: usize,
    len: usize,
}

impl<T> Fifo<T> {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        let mut cells = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        for _ in 0..capacity {
            cells.push_within_capacity(None)?;
        }
        Ok(Self {
            cells,
            head: 0,
            len: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == self.cells.len()
    }

    /// `index` is at most the capacity.
    fn position(&self, index: usize) -> usize {
        let position = self.head + index;
        position.checked_sub(self.cells.len()).unwrap_or(position)
    }

    /// Counts from the oldest.
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        let position = (index < self.len).then(|| self.position(index))?;
        self.cells.get(position)?.as_ref()
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        let position = (index < self.len).then(|| self.position(index))?;
        self.cells.get_mut(position)?.as_mut()
    }

    /// In no particular order.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.cells.iter_mut().flatten()
    }

    pub(super) fn newest(&mut self) -> Option<&mut T> {
        self.get_mut(self.len.checked_sub(1)?)
    }

    /// `EAGAIN` if it is full.
    #[inline]
    pub(super) fn push(&mut self, value: T) -> Result {
        if self.is_full() {
            return Err(EAGAIN);
        }
        let position = self.position(self.len);
        // The cell is empty, so there is nothing to drop.
        core::mem::forget(self.cells.get_mut(position).ok_or(EAGAIN)?.replace(value));
        self.len += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn pop_oldest(&mut self) -> Option<T> {
        let value = self.cells.get_mut(self.head)?.take()?;
        (self.head, self.len) = (self.position(1), self.len - 1);
        Some(value)
    }
}

impl<T> Drop for Fifo<T> {
    /// Oldest first, since a later element may own what an earlier one refers to.
    fn drop(&mut self) {
        while self.pop_oldest().is_some() {}
    }
}

#[cfg(CONFIG_RSMBD_KUNIT_TEST)]
#[kunit_tests(rsmbd_fifo)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_order_around_its_end() -> Result {
        let mut fifo = Fifo::new(3)?;
        fifo.push(0)?;
        fifo.push(1)?;
        for next in 2..10 {
            fifo.push(next)?;
            assert_eq!(fifo.push(0).err(), Some(EAGAIN));
            assert_eq!((fifo.get(2), fifo.get(3)), (Some(&next), None));
            assert_eq!(fifo.pop_oldest(), Some(next - 2));
        }
        assert_eq!(fifo.newest(), Some(&mut 9));
        Ok(())
    }

    #[test]
    fn one_without_capacity_takes_nothing() -> Result {
        let mut fifo = Fifo::new(0)?;
        assert_eq!(fifo.push(1).err(), Some(EAGAIN));
        assert_eq!(fifo.pop_oldest(), None);
        Ok(())
    }
}

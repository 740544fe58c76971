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

    /// In no particular order.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.cells.iter_mut().flatten()
    }

    fn newest_cell(&mut self) -> Option<&mut Option<T>> {
        let position = self.position(self.len.checked_sub(1)?);
        self.cells.get_mut(position)
    }

    pub(super) fn newest(&mut self) -> Option<&mut T> {
        self.newest_cell()?.as_mut()
    }

    /// `EAGAIN` if it is full.
    pub(super) fn push(&mut self, value: T) -> Result<&mut T> {
        if self.is_full() {
            return Err(EAGAIN);
        }
        self.len += 1;
        Ok(self.newest_cell().ok_or(EAGAIN)?.insert(value))
    }

    pub(super) fn pop_oldest(&mut self) -> Option<T> {
        let value = self.cells.get_mut(self.head)?.take()?;
        (self.head, self.len) = (self.position(1), self.len - 1);
        Some(value)
    }

    pub(super) fn pop_newest(&mut self) -> Option<T> {
        let value = self.newest_cell()?.take()?;
        self.len -= 1;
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
        assert_eq!(
            [(); 3].map(|()| fifo.pop_newest()),
            [Some(9), Some(8), None]
        );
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

// SPDX-License-Identifier: GPL-2.0

//! Lists of entries that each begin with the offset of the next.

use crate::{
    wire::{narrow, Sink, U32},
    Result,
};

/// A writer of such a list, within a limit. The last entry has offset zero and no padding.
pub struct Chain {
    start: usize,
    limit: usize,
    alignment: usize,
    last: Option<usize>,
}

impl Chain {
    pub(super) fn new(sink: &mut impl Sink, limit: usize, alignment: usize) -> Self {
        Self {
            start: sink.position(),
            limit,
            alignment,
            last: None,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.last.is_none()
    }

    /// Links an entry of `len` bytes, which the caller then appends, unless it does not fit.
    pub(super) fn link(&mut self, sink: &mut impl Sink, len: usize) -> Result<bool> {
        let used = sink.position().saturating_sub(self.start);
        let offset = used.checked_next_multiple_of(self.alignment);
        let Some(offset) = offset.filter(|offset| offset.saturating_add(len) <= self.limit) else {
            return Ok(false);
        };
        sink.put_zeros(offset.saturating_sub(used))?;
        let position = sink.position();
        if let Some(last) = self.last.replace(position) {
            sink.patch(last, &U32::new(narrow(position.saturating_sub(last))?))?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_pads_only_between_entries_that_fit() {
        let mut sink = vec![9];
        let mut chain = Chain::new(&mut sink, 13, 8);
        for _ in 0..2 {
            assert_eq!(chain.link(&mut sink, 5), Ok(true));
            sink.put(&[0, 0, 0, 0, 7]).unwrap();
        }
        assert_eq!(chain.link(&mut sink, 1), Ok(false));
        assert_eq!(sink, [9, 8, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 7]);
    }
}

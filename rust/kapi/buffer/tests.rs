// SPDX-License-Identifier: GPL-2.0

//! Buffers, their pool, and the pieces that devices are given.

use super::*;
use kernel::{page::PAGE_SIZE, prelude::*};

const LARGE: usize = 128 << 10;

#[kunit_tests(rsmbd_buffer)]
mod cases {
    use super::*;

    #[test]
    fn growing_from_the_slab_into_pages_keeps_the_bytes() -> Result {
        let mut buffer = Buffer::new();
        for byte in 0..=255 {
            buffer.append(&[byte; 300])?;
        }
        assert!(buffer.is_page_aligned());
        assert_eq!(buffer.len(), 256 * 300);
        assert!((0..=255)
            .zip(buffer.chunks(300))
            .all(|(byte, run)| run == [byte; 300]));
        assert!(buffer.reserve(None, usize::MAX).is_err());
        Ok(())
    }

    #[test]
    fn a_recycled_buffer_shows_nothing_of_its_past() -> Result {
        let pool = Pool::with_shards(4 * LARGE, 1)?;
        for capacity in [64, LARGE] {
            let mut first = Buffer::with_capacity(&pool, capacity)?;
            first.append(b"secret")?;
            let address = first.as_ptr();
            drop(first);
            let mut second = Buffer::with_capacity(&pool, capacity)?;
            assert_eq!(second.as_ptr(), address);
            assert!(second.is_empty());
            second.append_zeros(6)?;
            assert_eq!(*second, [0; 6]);
        }
        Ok(())
    }

    #[test]
    fn pages_that_another_holds_are_not_recycled() -> Result {
        let pool = Pool::with_shards(4 * LARGE, 1)?;
        let first = Buffer::with_capacity(&pool, LARGE)?;
        let (address, mut held) = (first.as_ptr(), PageList::new(&pool)?);
        // SAFETY: The buffer holds the page, which is not slab memory.
        unsafe { held.push(first.bvecs().ok_or(EINVAL)?[0].bv_page, 0, 1) }?;
        drop(first);
        let second = Buffer::with_capacity(&pool, LARGE)?;
        assert!(second.as_ptr() != address);
        drop(held);
        assert_eq!(Buffer::with_capacity(&pool, LARGE)?.as_ptr(), address);
        Ok(())
    }

    #[test]
    fn idle_blocks_of_one_size_make_room_for_another() -> Result {
        let pool = Pool::new(2 * LARGE)?;
        drop([(); 3].map(|()| Buffer::with_capacity(&pool, LARGE / 2)));
        let first = Buffer::with_capacity(&pool, LARGE)?;
        let page = first.bvecs().ok_or(EINVAL)?[0].bv_page;
        let mut held = PageList::new(&pool)?;
        // SAFETY: The buffer holds the page, which is not slab memory.
        unsafe { held.push(page, 0, 1) }?;
        drop(first);
        // SAFETY: The list holds the page. The other reference is the pool's.
        assert_eq!(unsafe { bindings::page_count(page) }, 2);
        Ok(())
    }

    #[test]
    fn segments_cover_a_range_and_end_with_the_bytes() -> Result {
        for len in [100, LARGE] {
            let mut buffer = Buffer::new();
            buffer.append_zeros(len)?;
            let payload = Payload::Owned(buffer);
            let covered = |range| {
                payload
                    .segments(range)
                    .map(|it| it.bv_len as usize)
                    .sum::<usize>()
            };
            assert_eq!(covered(7..len - 1), len - 8);
            assert_eq!(covered(7..len + PAGE_SIZE), len - 7);
            assert_eq!(payload.segments(len..len + 1).count(), 0);
        }
        Ok(())
    }

    #[test]
    fn a_page_list_merges_only_adjacent_bytes() -> Result {
        let pool = Pool::new(0)?;
        let buffer = Buffer::page_aligned(&pool, 1)?;
        let (page, mut list) = (
            buffer.bvecs().ok_or(EINVAL)?[0].bv_page,
            PageList::new(&pool)?,
        );
        for offset in [0, 10, 30] {
            // SAFETY: The buffer holds the page, which is not slab memory.
            unsafe { list.push(page, offset, 10) }?;
        }
        assert_eq!(list.len(), 30);
        let pieces = list.bvecs().iter().map(|it| (it.bv_offset, it.bv_len));
        assert!(pieces.eq([(0, 20), (30, 10)]));
        Ok(())
    }
}

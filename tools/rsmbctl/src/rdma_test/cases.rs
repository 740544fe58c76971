// SPDX-License-Identifier: GPL-2.0

//! The sizes, offsets and descriptor lists at which transfers tend to go wrong.

use proto::smb2::{
    data::{ReadResponse, WriteRequest},
    transform, HEADER_LEN,
};
use std::{fmt, ops::Range};

const PAGE: usize = 4096;
const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// The memory that a case needs beyond its length.
pub const SLACK: usize = 64 * KIB;
/// Between descriptors, to catch what spills over.
const GAP: usize = 13;
/// Fits the least that a server may reassemble.
const LONG_MESSAGE: usize = 100_000;

/// One transfer.
#[derive(Clone, Copy)]
pub struct Case {
    pub offset: u64,
    pub len: usize,
    /// How far the data is from the start of a page, in the file and in the memory.
    skew: usize,
    descriptors: usize,
}

impl Case {
    /// Where the data is in the memory. The pieces differ in length and lie in reverse order, so
    /// that only a server that follows each descriptor gets them right.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        let count = self.descriptors;
        // Piece N has N + `count` parts of the data.
        let parts = |pieces: usize| (pieces * (2 * count + pieces + 1) / 2) as u64;
        let edge = |pieces| (self.len as u64 * parts(pieces) / parts(count)) as usize;
        let piece = |index: usize| {
            let end = PAGE + self.skew + self.len - edge(index) + (count - 1 - index) * GAP;
            end - (edge(index + 1) - edge(index))..end
        };
        (0..count).map(piece).collect()
    }

    /// The memory around and between the pieces, which a transfer must leave alone.
    pub fn surroundings(&self) -> Vec<Range<usize>> {
        let (mut gaps, mut start) = (Vec::new(), 0);
        for piece in self.pieces().iter().rev() {
            gaps.push(start..piece.start);
            start = piece.end;
        }
        gaps.push(start..start + PAGE);
        gaps
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "length {} at offset {}", self.len, self.offset)?;
        if self.descriptors > 1 {
            write!(f, " in {} descriptors", self.descriptors)?;
        }
        Ok(())
    }
}

fn around(len: usize) -> [usize; 3] {
    [len.saturating_sub(1), len, len + 1]
}

/// Gives each length, skew and count of descriptors its own part of the file.
fn lay_out(shapes: impl Iterator<Item = (usize, usize, usize)>, largest: usize) -> Vec<Case> {
    let mut end = 0usize;
    let place = |(len, skew, descriptors): (usize, usize, usize)| {
        let offset = end.next_multiple_of(len.next_power_of_two().clamp(PAGE, 2 * MIB)) + skew;
        end = offset + len;
        Case {
            offset: offset as u64,
            len,
            skew,
            descriptors,
        }
    };
    shapes
        .filter(|shape| (1..=largest).contains(&shape.0))
        .map(place)
        .collect()
}

/// For data that moves by RDMA Read and Write.
pub fn placed(largest: usize) -> Vec<Case> {
    let edges = [PAGE, 2 * PAGE, 64 * KIB, 256 * KIB, MIB]
        .into_iter()
        .flat_map(around);
    let aligned = [1]
        .into_iter()
        .chain(edges)
        .chain([512 * KIB])
        .filter(|&len| len < largest);
    let awkward = [
        (2, PAGE - 1, 1),
        (PAGE, 1, 1),
        (8927, 3, 2),
        (60_001, 511, 200),
        (256 * KIB, 2049, 1),
        (MIB, 7, 3),
        (largest, 0, 1),
        (largest, PAGE - 1, 17),
    ];
    lay_out(aligned.map(|len| (len, 0, 1)).chain(awkward), largest)
}

/// For data inside messages, which end around the edges of fragments in either direction.
pub fn in_messages(
    [to_server, from_server]: [usize; 2],
    encrypted: bool,
    largest: usize,
) -> Vec<Case> {
    let wrapping = if encrypted { transform::LEN } else { 0 };
    let write = wrapping + HEADER_LEN + size_of::<WriteRequest>();
    let read = wrapping + usize::from(ReadResponse::DATA_OFFSET);
    let edges = [
        (to_server, write),
        (2 * to_server, write),
        (from_server, read),
        (PAGE, 0),
    ];
    let edges = edges
        .into_iter()
        .flat_map(|(edge, headers)| around(edge.saturating_sub(headers)));
    let lens = [1]
        .into_iter()
        .chain(edges)
        .chain([LONG_MESSAGE.min(largest)]);
    lay_out(lens.map(|len| (len, 1, 1)), largest)
}

/// For data that moves through a memory window.
pub fn through_a_window() -> Case {
    Case {
        offset: 5,
        len: 20_000,
        skew: 5,
        descriptors: 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_and_their_surroundings_tile_the_memory() {
        for largest in [64 * KIB, MIB - 4096, 8 * MIB] {
            let cases = placed(largest);
            assert_eq!(cases.iter().map(|case| case.len).max(), Some(largest));
            assert!(cases.is_sorted_by(|a, b| a.offset + a.len as u64 <= b.offset));
            for case in cases {
                let mut all = case.pieces();
                assert_eq!(all.iter().map(Range::len).sum::<usize>(), case.len);
                all.extend(case.surroundings());
                all.sort_by_key(|range| range.start);
                assert!(all.iter().all(|range| !range.is_empty()), "{case}");
                assert!(all.is_sorted_by(|a, b| a.end == b.start), "{case}");
                assert!(all.last().unwrap().end <= largest + SLACK);
            }
        }
    }
}

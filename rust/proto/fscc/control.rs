// SPDX-License-Identifier: GPL-2.0

//! File system controls on disk files (MS-FSCC 2.3, MS-SMB2 2.2.31).

use crate::{
    access::Access,
    smb2::FileId,
    wire::{array, narrow, split, to_usize, view, I64, U16, U32, U64},
    Result, Status,
};
use core::ops::Range;

pub const GET_COMPRESSION: u32 = 0x9_003c;
pub const GET_OBJECT_ID: u32 = 0x9_009c;
pub const SET_REPARSE_POINT: u32 = 0x9_00a4;
pub const GET_REPARSE_POINT: u32 = 0x9_00a8;
pub const DELETE_REPARSE_POINT: u32 = 0x9_00ac;
pub const CREATE_OR_GET_OBJECT_ID: u32 = 0x9_00c0;
pub const SET_SPARSE: u32 = 0x9_00c4;
pub const GET_INTEGRITY_INFORMATION: u32 = 0x9_027c;
pub const QUERY_FILE_REGIONS: u32 = 0x9_0284;
pub const SET_INTEGRITY_INFORMATION_EX: u32 = 0x9_0380;
pub const QUERY_ALLOCATED_RANGES: u32 = 0x9_40cf;
pub const OFFLOAD_READ: u32 = 0x9_4264;
pub const SET_ZERO_DATA: u32 = 0x9_80c8;
pub const FILE_LEVEL_TRIM: u32 = 0x9_8208;
pub const OFFLOAD_WRITE: u32 = 0x9_8268;
pub const DUPLICATE_EXTENTS_TO_FILE: u32 = 0x9_8344;
pub const DUPLICATE_EXTENTS_TO_FILE_EX: u32 = 0x9_83e8;
pub const SET_COMPRESSION: u32 = 0x9_c040;
pub const SET_INTEGRITY_INFORMATION: u32 = 0x9_c280;
pub const SRV_REQUEST_RESUME_KEY: u32 = 0x14_0078;
pub const LMR_REQUEST_RESILIENCY: u32 = 0x14_01d4;
pub const SRV_COPYCHUNK: u32 = 0x14_40f2;
pub const SRV_ENUMERATE_SNAPSHOTS: u32 = 0x14_4064;
pub const SRV_COPYCHUNK_WRITE: u32 = 0x14_80f2;

/// Appends an SRV_SNAPSHOT_ARRAY of at most `room` bytes (MS-SMB2 3.3.5.15.1). `tokens` are @GMT
/// tokens in ASCII, one after another.
pub fn put_snapshots(tokens: &[u8], room: usize, sink: &mut impl crate::wire::Sink) -> Result {
    const TOKEN_LEN: usize = "@GMT-YYYY.MM.DD-HH.MM.SS".len();
    const HEADER_LEN: usize = 12;
    const MIN_LEN: usize = 16;
    let tokens = tokens.chunks_exact(TOKEN_LEN);
    let size = tokens
        .len()
        .saturating_mul(2 * (TOKEN_LEN + 1))
        .saturating_add(2);
    if room < MIN_LEN {
        return Err(Status::INVALID_PARAMETER);
    }
    let returned = if size <= room.saturating_sub(HEADER_LEN) {
        tokens.len()
    } else {
        0
    };
    for field in [tokens.len(), returned, size] {
        sink.put_value(&U32::new(crate::wire::narrow(field)?))?;
    }
    for token in tokens.take(returned) {
        token.iter().try_for_each(|&byte| sink.put(&[byte, 0]))?;
        sink.put_zeros(2)?;
    }
    sink.put_zeros(if returned == 0 {
        MIN_LEN - HEADER_LEN
    } else {
        2
    })
}

/// The rights of which an open needs at least one for `code`. Empty if it needs none.
pub fn sufficient_access(code: u32) -> Access {
    match code {
        QUERY_ALLOCATED_RANGES | OFFLOAD_READ => Access::READ_DATA,
        SET_ZERO_DATA | FILE_LEVEL_TRIM | SET_COMPRESSION => Access::WRITE_DATA,
        DUPLICATE_EXTENTS_TO_FILE | DUPLICATE_EXTENTS_TO_FILE_EX => Access::WRITE_DATA,
        OFFLOAD_WRITE | SET_INTEGRITY_INFORMATION => Access::WRITE_DATA,
        SET_REPARSE_POINT | DELETE_REPARSE_POINT => Access::WRITE_DATA | Access::WRITE_ATTRIBUTES,
        SET_SPARSE => Access::WRITE_DATA | Access::APPEND_DATA | Access::WRITE_ATTRIBUTES,
        _ => Access::NONE,
    }
}

pub(super) fn unsigned(value: I64) -> Result<u64> {
    narrow(value.get())
}

/// A range of a file, whose end is still a valid offset.
pub(super) fn range(offset: I64, length: I64) -> Result<Range<u64>> {
    let end = offset.get().checked_add(length.get());
    let end = end
        .filter(|_| length >= 0)
        .ok_or(Status::INVALID_PARAMETER)?;
    Ok(unsigned(offset)?..narrow(end)?)
}

wire_struct! {
    /// FILE_ALLOCATED_RANGE_BUFFER and FILE_LEVEL_TRIM_RANGE.
    pub struct Extent {
        offset: I64,
        length: I64,
    }

    /// FILE_OBJECTID_BUFFER.
    pub struct ObjectIds {
        pub object_id: [U64; 2],
        pub birth_volume_id: [U64; 2],
        pub birth_object_id: [U64; 2],
        pub domain_id: [U64; 2],
    }

    /// The key that names the source of a copy. It is honoured only in the session that has that
    /// open.
    pub struct ResumeKey {
        pub open: FileId,
        pub reserved: U64,
    }

    /// The output of SRV_REQUEST_RESUME_KEY.
    pub struct ResumeKeyResponse {
        key: ResumeKey,
        context_length: U32,
        context: U32,
    }

    /// SRV_COPYCHUNK_COPY, up to its chunks.
    struct CopyHeader {
        source_key: ResumeKey,
        chunk_count: U32,
        reserved: U32,
    }

    /// SRV_COPYCHUNK: one range of a server-side copy.
    pub struct Chunk {
        source_offset: I64,
        target_offset: I64,
        length: U32,
        reserved: U32,
    }

    /// SRV_COPYCHUNK_RESPONSE.
    pub struct CopyResponse {
        chunks_written: U32,
        chunk_bytes_written: U32,
        total_bytes_written: U32,
    }

    /// DUPLICATE_EXTENTS_DATA.
    struct DuplicateExtents {
        source: FileId,
        source_offset: I64,
        target_offset: I64,
        byte_count: I64,
    }
}

impl ResumeKeyResponse {
    pub fn new(open: FileId) -> Self {
        let mut response = Self::default();
        response.key.open = open;
        response
    }
}

impl Extent {
    pub fn new(range: Range<u64>) -> Result<Self> {
        Ok(Self {
            offset: I64::new(narrow(range.start)?),
            length: I64::new(narrow(range.end.saturating_sub(range.start))?),
        })
    }

    pub fn range(&self) -> Result<Range<u64>> {
        range(self.offset, self.length)
    }
}

/// FILE_ZERO_DATA_INFORMATION.
pub fn parse_zero_data(input: &[u8]) -> Result<Range<u64>> {
    let [start, end] = *view::<[I64; 2]>(input)?;
    if start <= end {
        Ok(unsigned(start)?..unsigned(end)?)
    } else {
        Err(Status::INVALID_PARAMETER)
    }
}

/// FILE_LEVEL_TRIM (MS-FSA 2.1.5.10.6, MS-SMB2 3.3.5.15.14).
pub fn parse_trim(input: &[u8]) -> Result<&[Extent]> {
    let (&[key, count], rest) = split::<[U32; 2]>(input)?;
    if key != 0 || count == 0 {
        return Err(Status::INVALID_PARAMETER);
    }
    Ok(array(rest, to_usize(count))?.0)
}

const COMPRESSION_FORMAT_NONE: u16 = 0;
const COMPRESSION_FORMAT_DEFAULT: u16 = 1;
const COMPRESSION_FORMAT_LZNT1: u16 = 2;

/// Whether SET_COMPRESSION asks for a compressed file.
pub fn parse_compression(input: &[u8]) -> Result<bool> {
    match view::<U16>(input)?.get() {
        COMPRESSION_FORMAT_NONE => Ok(false),
        COMPRESSION_FORMAT_DEFAULT | COMPRESSION_FORMAT_LZNT1 => Ok(true),
        _ => Err(Status::INVALID_PARAMETER),
    }
}

/// The format that clients are told. MS-FSA has one name for it, whatever the algorithm.
pub fn compression_format(is_compressed: bool) -> U16 {
    if is_compressed {
        COMPRESSION_FORMAT_LZNT1.into()
    } else {
        COMPRESSION_FORMAT_NONE.into()
    }
}

/// A range of one file, and where it goes in another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyRange {
    pub source: u64,
    pub target: u64,
    pub length: u64,
}

impl CopyRange {
    fn new(source: I64, target: I64, length: I64) -> Result<Self> {
        Ok(Self {
            source: range(source, length)?.start,
            target: range(target, length)?.start,
            length: unsigned(length)?,
        })
    }

    /// The source and range of either form of DUPLICATE_EXTENTS_TO_FILE.
    pub fn parse_duplicate(code: u32, mut input: &[u8]) -> Result<(FileId, Self)> {
        if code == DUPLICATE_EXTENTS_TO_FILE_EX {
            const STRUCTURE_SIZE: usize = 56;
            let whole = input
                .get(..STRUCTURE_SIZE)
                .ok_or(Status::INVALID_PARAMETER)?;
            let (size, rest) = split::<U64>(whole)?;
            // MS-FSCC 2.3.9.2 demands 48, although the structure has 56 bytes.
            if !matches!(size.get(), 48 | 56) {
                return Err(Status::NOT_SUPPORTED);
            }
            input = rest;
        }
        let data = view::<DuplicateExtents>(input)?;
        let copy = Self::new(data.source_offset, data.target_offset, data.byte_count)?;
        Ok((data.source, copy))
    }

    #[inline]
    pub fn source_range(&self) -> Range<u64> {
        self.source..self.source.saturating_add(self.length)
    }

    #[inline]
    pub fn target_range(&self) -> Range<u64> {
        self.target..self.target.saturating_add(self.length)
    }

    /// Whether it is made of whole clusters, of which the last may be cut short by the source's end.
    pub fn is_whole_clusters(&self, cluster: u64, source_size: u64) -> bool {
        let is_aligned = |bytes: u64| bytes.checked_rem(cluster) == Some(0);
        is_aligned(self.source)
            && is_aligned(self.target)
            && (is_aligned(self.length) || self.source_range().end == source_size)
    }

    /// Takes up to `count` bytes off the front, and returns them.
    pub fn advance(&mut self, count: u64) -> Self {
        let length = count.min(self.length);
        let front = Self { length, ..*self };
        self.source = self.source.saturating_add(length);
        self.target = self.target.saturating_add(length);
        self.length = self.length.saturating_sub(length);
        front
    }

    /// Whether the two ranges would overlap in one file.
    #[inline]
    pub fn overlaps(&self) -> bool {
        self.source.abs_diff(self.target) < self.length
    }
}

impl Chunk {
    /// A target offset of -1 stands for `end_of_target`.
    pub fn copy_range(&self, end_of_target: u64) -> Result<CopyRange> {
        let target = match self.target_offset.get() {
            -1 => I64::new(narrow(end_of_target)?),
            _ => self.target_offset,
        };
        CopyRange::new(
            self.source_offset,
            target,
            I64::new(self.length.get().into()),
        )
    }
}

const MAX_CHUNKS: u32 = 256;
const MAX_CHUNK_SIZE: u32 = 1 << 20;
const MAX_COPY_SIZE: u32 = 16 << 20;

impl CopyResponse {
    /// Tells the client what it may ask for (MS-SMB2 3.3.5.15.6.2).
    pub const LIMITS: Self = Self {
        chunks_written: U32::new(MAX_CHUNKS),
        chunk_bytes_written: U32::new(MAX_CHUNK_SIZE),
        total_bytes_written: U32::new(MAX_COPY_SIZE),
    };

    /// The response for a copy of a whole file, which a Mac asks for with no chunks.
    pub fn whole(size: u64) -> Self {
        Self {
            total_bytes_written: U32::new(size.try_into().unwrap_or(u32::MAX)),
            ..Self::default()
        }
    }

    /// Counts `chunk` as written.
    pub fn count(&mut self, chunk: &Chunk) {
        let add = |field: &mut U32, count| field.set(field.get().saturating_add(count));
        add(&mut self.chunks_written, 1);
        add(&mut self.total_bytes_written, chunk.length.get());
    }
}

/// SRV_COPYCHUNK_COPY: the key, and the chunks unless they are malformed or beyond the limits.
pub fn parse_copy(input: &[u8]) -> Result<(ResumeKey, Option<&[Chunk]>)> {
    let (header, rest) = split::<CopyHeader>(input)?;
    let is_valid = |chunk: &Chunk| {
        (1..=MAX_CHUNK_SIZE).contains(&chunk.length.get()) && chunk.copy_range(0).is_ok()
    };
    let chunks = array::<Chunk>(rest, to_usize(header.chunk_count)).ok();
    let chunks = chunks.map(|(chunks, _)| chunks).filter(|chunks| {
        let lengths = chunks.iter().map(|chunk| chunk.length.get());
        header.chunk_count <= MAX_CHUNKS
            && chunks.iter().all(is_valid)
            && lengths.fold(0, u32::saturating_add) <= MAX_COPY_SIZE
    });
    Ok((header.source_key, chunks))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[i64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn accepts_copy(count: usize, chunk: [i64; 3]) -> bool {
        let input = [words(&[0, 0, 0, count as i64]), words(&chunk).repeat(count)].concat();
        parse_copy(&input).unwrap().1.is_some()
    }

    #[test]
    fn a_copy_stays_within_the_limits() {
        assert!(accepts_copy(16, [0, -1, 1 << 20]));
        assert!(accepts_copy(256, [0, 0, 1]));
        assert!(!accepts_copy(17, [0, 0, 1 << 20]));
        assert!(!accepts_copy(257, [0, 0, 1]));
        for chunk in [
            [0, 0, 0],
            [0, 0, (1 << 20) + 1],
            [0, -2, 1],
            [i64::MAX, 0, 1],
        ] {
            assert!(!accepts_copy(1, chunk), "{chunk:?}");
        }
    }

    #[test]
    fn ranges_are_neither_negative_nor_beyond_the_last_offset() {
        assert_eq!(range(1.into(), 2.into()), Ok(1..3));
        for (offset, length) in [(-1, 2), (512, -1), (i64::MAX, 1)] {
            assert!(range(offset.into(), length.into()).is_err());
        }
        assert_eq!(parse_zero_data(&words(&[4, 4])), Ok(4..4));
        assert!(parse_zero_data(&words(&[4, 3])).is_err());
    }

    #[test]
    fn both_forms_of_duplicate_extents_agree() {
        let plain = CopyRange::parse_duplicate(DUPLICATE_EXTENTS_TO_FILE, &words(&[1, 2, 3, 4, 5]));
        let extended = words(&[56, 1, 2, 3, 4, 5, 0]);
        assert_eq!(
            plain,
            CopyRange::parse_duplicate(DUPLICATE_EXTENTS_TO_FILE_EX, &extended)
        );
        assert_eq!(plain.unwrap().1.source_range(), 3..8);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! QUERY_DIRECTORY, QUERY_INFO and SET_INFO (MS-SMB2 2.2.33 to 2.2.40).

use crate::{
    smb2::{Dialect, ErrorResponse, FileId},
    wire::{narrow, Sink, U16, U32},
    Result, Status,
};

wire_struct! {
    /// The fixed part of a QUERY_DIRECTORY request.
    pub struct QueryDirectory {
        pub structure_size: U16,
        pub class: u8,
        pub flags: u8,
        pub file_index: U32,
        pub file_id: FileId,
        pub name_offset: U16,
        pub name_length: U16,
        pub output_length: U32,
    }

    /// The fixed part of a QUERY_INFO request.
    pub struct QueryInfo {
        pub structure_size: U16,
        pub info_type: u8,
        pub class: u8,
        pub output_length: U32,
        pub input_offset: U16,
        pub reserved: U16,
        pub input_length: U32,
        pub additional_information: U32,
        pub flags: U32,
        pub file_id: FileId,
    }

    /// The fixed part of a SET_INFO request.
    pub struct SetInfo {
        pub structure_size: U16,
        pub info_type: u8,
        pub class: u8,
        pub buffer_length: U32,
        pub buffer_offset: U16,
        pub reserved: U16,
        pub additional_information: U32,
        pub file_id: FileId,
    }

    /// The fixed part of the response to either query.
    struct QueryResponse {
        structure_size: U16,
        output_offset: U16,
        output_length: U32,
    }
}

impl QueryDirectory {
    pub const STRUCTURE_SIZE: u16 = 33;
}

impl QueryInfo {
    pub const STRUCTURE_SIZE: u16 = 41;
}

impl SetInfo {
    pub const STRUCTURE_SIZE: u16 = 33;
    pub const RESPONSE: U16 = U16::new(2);
}

flags! {
    /// The flags of a QUERY_DIRECTORY.
    pub struct DirectoryFlags: u8 {
        RESTART_SCANS = 0x1,
        RETURN_SINGLE_ENTRY = 0x2,
        REOPEN = 0x10,
    }
}

flags! {
    /// The flags of a QUERY_INFO for extended attributes.
    pub struct EaFlags: u32 {
        RESTART_SCAN = 0x1,
        RETURN_SINGLE_ENTRY = 0x2,
        INDEX_SPECIFIED = 0x4,
    }
}

/// The kind of object that a QUERY_INFO or SET_INFO is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InfoType {
    File,
    FileSystem,
    Security,
    Quota,
}

impl InfoType {
    pub fn parse(value: u8) -> Result<Self> {
        match value {
            1 => Ok(Self::File),
            2 => Ok(Self::FileSystem),
            3 => Ok(Self::Security),
            4 => Ok(Self::Quota),
            _ => Err(Status::INVALID_PARAMETER),
        }
    }
}

/// The reply to QUERY_DIRECTORY or QUERY_INFO, around output that the caller appends.
pub struct Response {
    body: usize,
    output: usize,
}

impl Response {
    /// Position 0 of `sink` is the SMB2 header.
    pub fn begin(sink: &mut impl Sink) -> Result<Self> {
        let body = sink.position();
        sink.put_value(&QueryResponse::default())?;
        let output = sink.position();
        Ok(Self { body, output })
    }

    /// Counts at most `limit` bytes of output. If there are more, returns where to cut the reply.
    pub fn finish(self, sink: &mut impl Sink, limit: usize) -> Result<Option<usize>> {
        let len = sink.position().saturating_sub(self.output);
        let response = QueryResponse {
            structure_size: 9.into(),
            output_offset: U16::new(narrow(self.output)?),
            output_length: U32::new(narrow(len.min(limit))?),
        };
        sink.patch(self.body, &response)?;
        Ok((len > limit).then(|| self.output.saturating_add(limit)))
    }
}

/// The start of an error body, which `len` bytes of error data are to follow (MS-SMB2 2.2.2).
pub(super) fn put_error_header(sink: &mut impl Sink, len: usize, dialect: Dialect) -> Result {
    let len: u32 = narrow(len)?;
    if dialect != Dialect::SMB311 {
        return sink.put_value(&ErrorResponse::new(len));
    }
    // ErrorDataLength and ErrorId.
    let context = [len, 0].map(U32::new);
    sink.put_value(&ErrorResponse {
        error_context_count: 1,
        ..ErrorResponse::new(len.saturating_add(narrow(size_of_val(&context))?))
    })?;
    sink.put_value(&context)
}

/// The error body that tells how large a buffer a security descriptor needs (MS-SMB2 3.3.5.20.3).
pub fn put_needed_size(sink: &mut impl Sink, needed: usize, dialect: Dialect) -> Result {
    put_error_header(sink, size_of::<U32>(), dialect)?;
    sink.put_value(&U32::new(narrow(needed)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_have_their_specified_sizes() {
        assert_eq!(size_of::<QueryDirectory>(), 32);
        assert_eq!(size_of::<QueryInfo>(), 40);
        assert_eq!(size_of::<SetInfo>(), 32);
    }

    #[test]
    fn the_needed_size_is_in_a_context_only_in_3_1_1() {
        let body = |dialect| {
            let mut sink = Vec::new();
            put_needed_size(&mut sink, 7, dialect).unwrap();
            sink
        };
        assert_eq!(body(Dialect::SMB302), [9, 0, 0, 0, 4, 0, 0, 0, 7, 0, 0, 0]);
        assert_eq!(
            body(Dialect::SMB311)[2..],
            [1, 0, 12, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0]
        );
    }

    #[test]
    fn output_beyond_the_limit_is_not_counted() {
        for (limit, counted, cut) in [(5, 5, None), (3, 3, Some(75))] {
            let mut sink = vec![0; 64];
            let response = Response::begin(&mut sink).unwrap();
            sink.put(b"hello").unwrap();
            assert_eq!(response.finish(&mut sink, limit), Ok(cut));
            assert_eq!(sink[64..72], [9, 0, 72, 0, counted, 0, 0, 0]);
        }
    }
}

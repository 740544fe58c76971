// SPDX-License-Identifier: GPL-2.0

//! A share, a temporary file on it, and data that travels inside messages.

use super::{channel::Reply, fault::require, Channel, Protection, Result, Transport};
use crate::text;
use proto::{
    access::Access,
    file::{
        close,
        create::{self, CreateOptions, Disposition},
    },
    fscc::command::SetInfo,
    smb2::{
        data::{ReadRequest, ReadResponse, WriteRequest, WriteResponse},
        session::{ShareFlags, TreeConnectRequest, TreeConnectResponse},
        Command, FileId, HEADER_LEN,
    },
    wire::{self, U16},
};
use zerocopy::IntoBytes;

const IMPERSONATION: u32 = 2;
const INFO_FILE: u8 = 1;
const FILE_END_OF_FILE_INFORMATION: u8 = 20;
pub(super) const DATA_RESPONSE_SIZE: u16 = 17;

/// Where the variable part of a request starts.
pub(super) fn after<T>() -> U16 {
    U16::new((HEADER_LEN + size_of::<T>()) as u16)
}

pub(super) fn read_request(file_id: FileId, offset: u64, len: usize) -> ReadRequest {
    ReadRequest {
        structure_size: ReadRequest::SIZE.into(),
        length: (len as u32).into(),
        offset: offset.into(),
        file_id,
        ..ReadRequest::default()
    }
}

pub(super) fn write_request(file_id: FileId, offset: u64) -> WriteRequest {
    WriteRequest {
        structure_size: WriteRequest::SIZE.into(),
        offset: offset.into(),
        file_id,
        ..WriteRequest::default()
    }
}

impl Reply {
    pub fn check_written(&self, len: usize) -> Result {
        let count = self.body::<WriteResponse>(DATA_RESPONSE_SIZE)?.count;
        require(
            wire::to_usize(count) == len,
            "it wrote only a part of the data",
        )
    }
}

impl<T: Transport> Channel<T> {
    /// Later requests go to this share, and are encrypted if it demands that.
    pub fn connect_tree(&mut self, server: &str, share: &str) -> Result {
        let path = text::to_utf16(&format!("\\\\{server}\\{share}"));
        let request = TreeConnectRequest {
            structure_size: TreeConnectRequest::SIZE.into(),
            path_offset: after::<TreeConnectRequest>(),
            path_length: (path.len() as u16).into(),
            ..TreeConnectRequest::default()
        };
        let reply = self.call(Command::TreeConnect, &[request.as_bytes(), &path], 0)?;
        let body: &TreeConnectResponse = reply.body(TreeConnectResponse::SIZE)?;
        if ShareFlags(body.share_flags.get()).contains(ShareFlags::ENCRYPT_DATA) {
            self.protection = Protection::Encrypted;
        }
        self.tree_id = reply.header.tree_id.get();
        Ok(())
    }

    /// Fails if the name is taken. The server deletes the file when it is closed, or the session ends.
    pub fn create_temporary(&mut self, path: &str) -> Result<FileId> {
        let name = text::to_utf16(path);
        let request = create::Request {
            structure_size: create::Request::SIZE.into(),
            impersonation_level: IMPERSONATION.into(),
            desired_access: (Access::FILE_READ | Access::FILE_WRITE | Access::DELETE)
                .0
                .into(),
            disposition: (Disposition::Create as u32).into(),
            options: (CreateOptions::NON_DIRECTORY_FILE | CreateOptions::DELETE_ON_CLOSE)
                .0
                .into(),
            name_offset: after::<create::Request>(),
            name_length: (name.len() as u16).into(),
            ..create::Request::default()
        };
        let reply = self.call(Command::Create, &[request.as_bytes(), &name], 0)?;
        Ok(reply.body::<create::Response>(89)?.file_id)
    }

    pub fn truncate(&mut self, file_id: FileId) -> Result {
        let size = 0u64;
        let request = SetInfo {
            structure_size: 33.into(),
            info_type: INFO_FILE,
            class: FILE_END_OF_FILE_INFORMATION,
            buffer_length: (size_of_val(&size) as u32).into(),
            buffer_offset: after::<SetInfo>(),
            file_id,
            ..SetInfo::default()
        };
        self.call(Command::SetInfo, &[request.as_bytes(), size.as_bytes()], 0)
            .map(drop)
    }

    pub fn close(&mut self, file_id: FileId) -> Result {
        let request = close::Request {
            structure_size: close::Request::SIZE.into(),
            file_id,
            ..close::Request::default()
        };
        self.call(Command::Close, &[request.as_bytes()], 0)
            .map(drop)
    }

    pub fn write(&mut self, file: FileId, offset: u64, data: &[u8]) -> Result {
        let request = WriteRequest {
            data_offset: after::<WriteRequest>(),
            length: (data.len() as u32).into(),
            ..write_request(file, offset)
        };
        let reply = self.call(Command::Write, &[request.as_bytes(), data], data.len())?;
        reply.check_written(data.len())
    }

    /// Reads `len` bytes, in as many requests as that takes.
    pub fn read(&mut self, file: FileId, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut data = Vec::with_capacity(len);
        while data.len() < len {
            let most = self
                .allowance()
                .clamp(1, self.negotiated.max_read_size as usize);
            let wanted = most.min(len - data.len());
            let request = read_request(file, offset + data.len() as u64, wanted);
            let reply = self.call(Command::Read, &[request.as_bytes(), &[0]], wanted)?;
            let body: &ReadResponse = reply.body(DATA_RESPONSE_SIZE)?;
            let part = wire::field(&reply.message, body.data_offset, body.data_length)?;
            require(
                (1..=wanted).contains(&part.len()),
                "it read another length than was asked",
            )?;
            data.extend_from_slice(part);
        }
        Ok(data)
    }
}

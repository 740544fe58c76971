// SPDX-License-Identifier: GPL-2.0

//! READ and WRITE whose data moves by RDMA, and its transforms (MS-SMB2 3.2.4.6, 3.2.4.7, 3.2.5.11).

use super::{
    channel::Reply,
    fault::require,
    file::{after, read_request, write_request, DATA_RESPONSE_SIZE},
    random, Channel, Fault, Memory, Protection, Result, Transport,
};
use proto::{
    smb2::{
        data::{ReadRequest, ReadResponse, WriteRequest},
        negotiate::RdmaTransforms,
        placement::Transform,
        Command, FileId,
    },
    wire::{self, Sink, SliceSink, U16, U32},
    Status,
};
use std::ops::Range;
use zerocopy::IntoBytes;

const CHANNEL_RDMA: u32 = 1;
const CHANNEL_RDMA_INVALIDATE: u32 = 2;
const CHANNEL_TRANSFORM: u32 = 3;
const RESPONSE_RDMA_TRANSFORM: u32 = 1;

/// The pieces of the memory that hold the data of one request, in the order of that data.
pub struct Buffer<'a> {
    pub memory: &'a Memory,
    pub pieces: Vec<Range<usize>>,
    /// The token of a window over the pieces, for the server to invalidate.
    pub window: Option<u32>,
}

impl Buffer<'_> {
    pub fn len(&self) -> usize {
        self.pieces.iter().map(Range::len).sum()
    }

    fn scatter(&self, mut data: &[u8]) -> Result {
        for piece in &self.pieces {
            let part;
            (part, data) = data.split_at(piece.len());
            self.memory.put(piece.start, part)?;
        }
        Ok(())
    }

    fn gather(&self) -> Result<Vec<u8>> {
        let parts = self
            .pieces
            .iter()
            .map(|piece| self.memory.get(piece.clone()));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn descriptors(&self) -> Vec<u8> {
        let describe = |piece| self.memory.describe(piece, self.window);
        let descriptors: Vec<_> = self.pieces.iter().map(describe).collect();
        descriptors.as_bytes().into()
    }

    fn channel(&self) -> u32 {
        self.window
            .map_or(CHANNEL_RDMA, |_| CHANNEL_RDMA_INVALIDATE)
    }
}

/// The signature and the nonce of data in a [`Buffer`], or nothing if it is not protected.
pub struct DataTransform(Option<(RdmaTransforms, [u8; 16], Vec<u8>)>);

impl Reply {
    /// The signature and the nonce in the reply to a placed read, checked as MS-SMB2 3.2.5.11 says.
    pub(super) fn transform(
        &self,
        expected: RdmaTransforms,
        nonce_len: usize,
    ) -> Result<[[u8; 16]; 2]> {
        let body: &ReadResponse = self.body(DATA_RESPONSE_SIZE)?;
        let is_flagged = body.flags.get() & RESPONSE_RDMA_TRANSFORM != 0;
        require(is_flagged, "its read has no transform")?;
        let info = wire::field(&self.message, body.data_offset, body.data_length)?;
        let (headers, rest) = wire::split::<[U16; 12]>(info)?;
        let [.., count, _, _, _, kind, tag_len, given_len, _] = headers.map(U16::get);
        let is_expected =
            [count, kind, tag_len, given_len] == [1, expected.0, 16, nonce_len as u16];
        require(is_expected, "its read has the wrong transform")?;
        let ((tag, rest), mut nonce) = (wire::split::<[u8; 16]>(rest)?, [0; 16]);
        nonce[..nonce_len].copy_from_slice(wire::array(rest, nonce_len)?.0);
        Ok([*tag, nonce])
    }
}

impl<T: Transport> Channel<T> {
    /// What protects placed data, given the protection of the requests.
    fn transform(&self) -> Result<Option<RdmaTransforms>> {
        match self.protection {
            Protection::Plain => Ok(None),
            Protection::Signed => Ok(self
                .negotiated
                .rdma_signing
                .then_some(RdmaTransforms::SIGNING)),
            Protection::Encrypted if self.negotiated.rdma_encryption => {
                Ok(Some(RdmaTransforms::ENCRYPTION))
            }
            Protection::Encrypted => Err(Fault::explained(
                "the server has no RDMA encryption transform, so encrypted data cannot be placed",
                "a share that does not require encryption",
            )),
        }
    }

    pub fn protects_placed_data(&self) -> bool {
        matches!(self.transform(), Ok(Some(_)))
    }

    /// Puts `data` in `buffer`, from where any number of writes can take it.
    pub fn load(&self, buffer: &Buffer<'_>, data: &[u8]) -> Result<DataTransform> {
        let transform = match (self.transform()?, &self.signer) {
            (Some(kind @ RdmaTransforms::ENCRYPTION), _) => {
                let (key, nonce, mut data) = (&self.ciphers()?.outgoing, random()?, data.to_vec());
                let tag = key
                    .encrypt(&nonce, &[], &mut data)
                    .ok_or(Status::INTERNAL_ERROR)?;
                buffer.scatter(&data)?;
                let nonce = nonce[..key.nonce_len()].into();
                return Ok(DataTransform(Some((kind, tag, nonce))));
            }
            (Some(kind), Some(signer)) => Some((kind, signer.sign(data), Vec::new())),
            _ => None,
        };
        buffer.scatter(data)?;
        Ok(DataTransform(transform))
    }

    /// Starts a write of what was loaded, and returns its message id.
    pub fn start_write(
        &mut self,
        file: FileId,
        offset: u64,
        buffer: &Buffer<'_>,
        transform: &DataTransform,
    ) -> Result<u64> {
        let (mut channel, mut info) = (buffer.channel(), buffer.descriptors());
        if let Some((kind, signature, nonce)) = &transform.0 {
            let mut room = [0; 64];
            let mut sink = SliceSink::new(&mut room);
            Transform {
                kind: *kind,
                signature,
                nonce,
            }
            .encode(&mut sink)?;
            // Unlike that of a reply, this header says where the descriptors are.
            let place = [sink.position(), info.len()].map(|it| U16::new(it as u16));
            sink.patch(0, &place)?;
            sink.patch(size_of_val(&place), &U32::new(channel))?;
            (channel, info) = (CHANNEL_TRANSFORM, [sink.finish(), &info].concat());
        }
        let request = WriteRequest {
            channel: channel.into(),
            remaining_bytes: (buffer.len() as u32).into(),
            channel_info_offset: after::<WriteRequest>(),
            channel_info_length: (info.len() as u16).into(),
            ..write_request(file, offset)
        };
        self.submit(Command::Write, &[request.as_bytes(), &info], buffer.len())
    }

    /// Starts a read that fills `buffer`, and returns its message id.
    pub fn start_read(&mut self, file: FileId, offset: u64, buffer: &Buffer<'_>) -> Result<u64> {
        self.transform()?;
        let info = buffer.descriptors();
        let request = ReadRequest {
            channel: buffer.channel().into(),
            remaining_bytes: (buffer.len() as u32).into(),
            channel_info_offset: after::<ReadRequest>(),
            channel_info_length: (info.len() as u16).into(),
            ..read_request(file, offset, buffer.len())
        };
        self.submit(Command::Read, &[request.as_bytes(), &info], buffer.len())
    }

    /// The reply to the next read or write that ends, which must have moved `len` bytes.
    pub fn finish(&mut self, len: usize) -> Result<Reply> {
        let reply = self.receive()?.expect(Status::SUCCESS)?;
        if reply.header.command() == Some(Command::Write) {
            reply.check_written(len)?;
        } else {
            let placed = reply
                .body::<ReadResponse>(DATA_RESPONSE_SIZE)?
                .data_remaining;
            require(
                wire::to_usize(placed) == len,
                "it placed another length than was asked",
            )?;
        }
        Ok(reply)
    }

    /// The data that a read has placed in `buffer`, or `None` if its signature is wrong.
    pub fn unload(&self, buffer: &Buffer<'_>, reply: &Reply) -> Result<Option<Vec<u8>>> {
        let mut data = buffer.gather()?;
        let Some(expected) = self.transform()? else {
            return Ok(Some(data));
        };
        let is_valid = if expected == RdmaTransforms::ENCRYPTION {
            let key = &self.ciphers()?.incoming;
            let [tag, nonce] = reply.transform(expected, key.nonce_len())?;
            key.decrypt(&nonce, &[], &mut data, &tag)
        } else {
            let ([tag, _], signer) = (reply.transform(expected, 0)?, self.signer.as_ref());
            signer.is_some_and(|it| it.verifies(&data, &tag))
        };
        Ok(is_valid.then_some(data))
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The one place where replies get their credits, are chained, signed, compressed, encrypted and
//! sent (MS-SMB2 3.3.4.1).

use super::{Exchange, Phase, Preauth, Reply};
use crate::{
    counters::Counter,
    error::Result,
    session::{Channel, Session},
};
use kapi::{buffer::Buffer, trace};
use kernel::{prelude::*, sync::Arc};
use proto::{
    compression::lz77,
    smb2::{
        data::ReadResponse,
        transform::{self, TransformHeader},
        Header, HeaderFlags,
    },
    wire::{narrow, to_u64, Sink},
    Status,
};
use store::BreakDeferral;
use transport::Outgoing;

const MISPLACED: Status = Status::INTERNAL_ERROR;

#[derive(Clone, Default)]
pub(super) enum Protection {
    #[default]
    None,
    Sign(Arc<Channel>),
    /// The request's signature could not be checked, and comes back as Windows returns it.
    EchoSignature,
}

/// The latest reply. It is signed only when it is known whether another follows.
struct Unfinished {
    in_tail: bool,
    /// Where its header is, in the head or the tail.
    start: usize,
    len: usize,
    signed_by: Option<Arc<Channel>>,
    preauth: Option<Preauth>,
}

/// The replies that will go out as one message.
#[derive(Default)]
pub(super) struct Output {
    message: Outgoing,
    last: Option<Unfinished>,
    is_compound: bool,
    compress: bool,
    break_deferrals: KVec<BreakDeferral>,
}

impl Output {
    pub(super) fn len(&self) -> usize {
        self.message.size()
    }

    /// Whether it holds nothing, as when it was made.
    pub(super) fn is_empty(&self) -> bool {
        self.last.is_none() && self.break_deferrals.is_empty()
    }

    /// A message carries one piece of data by reference, and one token.
    pub(super) fn has_room_for(&self, reply: &Reply, max_len: usize) -> bool {
        let message = &self.message;
        let taken = message.data.is_some() && reply.data.is_some()
            || message.invalidate.is_some() && reply.invalidate.is_some();
        let len = message
            .size()
            .saturating_add(reply.len())
            .saturating_add(16);
        self.last.is_none() || !taken && len <= max_len
    }

    /// Lets breaks go out for the opens that the replies so far have granted.
    pub(super) fn release_breaks(&mut self) {
        self.break_deferrals.clear();
    }

    /// The buffer at the end of the message.
    fn end(&mut self) -> &mut Buffer {
        match self.message.data {
            Some(_) => self.message.tail.get_or_insert_default(),
            None => &mut self.message.head,
        }
    }
}

impl Exchange {
    /// Adds the current request's reply to the output.
    pub(super) fn finish_reply(&mut self, mut reply: Reply, outcome: Result) -> Result {
        if let Err(error) = outcome {
            reply.fail(error)?;
        }
        let request = &self.element.header;
        let mut header = request.reply(reply.status);
        let (id, command) = (request.message_id.get(), request.command.get());
        let errno = outcome.map_or_else(|error| error.errno(), |()| 0);
        trace::reply(self.connection.id, id, command, reply.status.0, errno);
        let interim = reply.status == Status::PENDING;
        if self.element.is_async {
            header.set_async_id(id);
        }
        if interim || !self.element.is_async {
            header.credits = self.connection.grant_credits(request.credits.get()).into();
        }
        let mut signed_by = None;
        match &self.element.protection {
            _ if interim => {}
            Protection::None => {}
            Protection::Sign(channel) => signed_by = Some(channel.clone()),
            Protection::EchoSignature => {
                header.add_flags(HeaderFlags::SIGNED);
                header.signature = request.signature;
            }
        }
        reply.patch(0, &header)?;
        self.append(reply, signed_by)
    }

    fn append(&mut self, reply: Reply, signed_by: Option<Arc<Channel>>) -> Result {
        let len = reply.len().saturating_sub(reply.start);
        let in_tail = self.output.message.data.is_some();
        let start = if self.output.last.is_some() {
            self.output.is_compound = true;
            self.finish_last(true)?;
            let (end, bytes) = (
                self.output.end(),
                reply.buffer.get(reply.start..).ok_or(MISPLACED)?,
            );
            let start = end.len();
            end.reserve(Some(self.connection.link.pool()), bytes.len())?;
            end.append(bytes)?;
            start
        } else {
            self.output.message.head = reply.buffer;
            reply.start
        };
        self.output.compress |= reply.compress;
        let message = &mut self.output.message;
        message.data = message.data.take().or(reply.data);
        message.invalidate = message.invalidate.or(reply.invalidate);
        if let Some(break_deferral) = reply.break_deferral {
            self.output
                .break_deferrals
                .push(break_deferral, GFP_KERNEL)?;
        }
        self.output.last = Some(Unfinished {
            in_tail,
            start,
            len,
            signed_by,
            preauth: reply.preauth,
        });
        Ok(())
    }

    /// Pads, links, signs and hashes the latest reply.
    fn finish_last(&mut self, another_follows: bool) -> Result {
        let Some(last) = self.output.last.take() else {
            return Ok(());
        };
        let mut len = last.len;
        if self.output.is_compound {
            len = len.next_multiple_of(8);
            let padding = [0; 8]
                .get(..len.saturating_sub(last.len))
                .ok_or(MISPLACED)?;
            self.output.end().append(padding)?;
        }
        let buffer = if last.in_tail {
            self.output.end()
        } else {
            &mut self.output.message.head
        };
        let range = last.start..last.start.saturating_add(len);
        let header = header_at(buffer, last.start)?;
        header
            .next_command
            .set(if another_follows { narrow(len)? } else { 0 });
        if let Some(signer) = last.signed_by.as_ref().and_then(|channel| channel.signer()) {
            header.add_flags(HeaderFlags::SIGNED);
            let (nonce, before) = (header.gmac_nonce(), self.timeline.rename(Phase::Crypto));
            let signature = signer.sign(buffer, range.clone(), &nonce)?;
            header_at(buffer, last.start)?.signature = signature;
            self.timeline.begin(before);
        }
        match (last.preauth, buffer.get(range)) {
            (Some(Preauth::Connection), Some(sent)) => self.connection.extend_preauth(sent),
            (Some(Preauth::Logon(channel)), Some(sent)) => {
                channel
                    .logon
                    .lock()
                    .iter_mut()
                    .for_each(|logon| logon.extend_preauth(sent));
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the output as a message that is ready for the transport.
    #[inline]
    fn finish(&mut self) -> Result<Outgoing> {
        self.finish_last(false)?;
        self.output.is_compound = false;
        let mut message = core::mem::take(&mut self.output.message);
        if core::mem::take(&mut self.output.compress) && message.data.is_none() {
            let before = self.timeline.rename(Phase::Other);
            // Without the memory for it, the reply goes as it is.
            let _ = self.compress(&mut message.head);
            self.timeline.begin(before);
        }
        if let Some(channel) = &self.encrypted_by {
            let before = self.timeline.rename(Phase::Crypto);
            encrypt(&channel.session, &mut message.head)?;
            self.timeline.begin(before);
        }
        Ok(message)
    }

    /// Replaces a message by its compressed form, if that is shorter (MS-SMB2 3.1.4.4).
    #[inline(never)]
    fn compress(&self, message: &mut Buffer) -> Result {
        let start = self.encrypted_by.as_ref().map_or(0, |_| transform::LEN);
        let mut table = KVVec::from_elem(0, lz77::TABLE_LEN, GFP_KERNEL)?;
        let mut packed = Buffer::with_capacity(self.connection.link.pool(), message.len())?;
        packed.append_zeros(message.len())?;
        let (text, output) = message
            .get(start..)
            .zip(packed.get_mut(start..))
            .ok_or(MISPLACED)?;
        let (negotiated, plain) = (
            self.connection.negotiated()?.compression,
            ReadResponse::DATA_OFFSET,
        );
        if let Some(len) = negotiated.compress(text, plain.into(), &mut table, output) {
            self.count(
                Counter::CompressionSavings,
                to_u64(text.len().saturating_sub(len)),
            );
            packed.truncate(start.saturating_add(len));
            *message = packed;
        }
        Ok(())
    }

    /// Sends the replies so far, if there are any.
    pub(super) async fn flush(&mut self) -> Result {
        if self.output.last.is_none() {
            return Ok(());
        }
        let message = self.finish().inspect_err(|_| self.connection.close())?;
        let before = self.timeline.rename(Phase::Network);
        let sent = self.connection.send(message).await;
        self.timeline.begin(before);
        self.output.release_breaks();
        sent
    }

    /// Sends the replies so far and the current request's interim reply (MS-SMB2 3.3.4.2). It does
    /// nothing without memory for that reply, and closes the connection on any other failure.
    pub(super) async fn send_interim(&mut self) {
        // Linux's client loses the replies that share a transform with an interim reply.
        if self.encrypted_by.is_some() && self.flush().await.is_err() {
            return;
        }
        let Ok(reply) = Reply::new(self) else {
            return;
        };
        self.element.is_async = true;
        let finished = self.finish_reply(reply, Err(Status::PENDING.into()));
        if finished.is_err() || self.flush().await.is_err() {
            self.connection.close();
        }
    }
}

fn header_at(buffer: &mut [u8], start: usize) -> Result<&mut Header> {
    let bytes = buffer.get_mut(start..).ok_or(MISPLACED)?;
    Ok(Header::mut_from_prefix(bytes).map_err(|_| MISPLACED)?.0)
}

/// Encrypts a message that follows room for its transform header.
pub(super) fn encrypt(session: &Session, buffer: &mut Buffer) -> Result {
    let ciphers = session.ciphers().ok_or(MISPLACED)?;
    let text = transform::LEN..buffer.len();
    let header = TransformHeader::new(session.id, ciphers.new_nonce(), text.len())?;
    header.write_to_prefix(buffer).map_err(|_| MISPLACED)?;
    let nonce = ciphers.used(&header.nonce);
    let tag = ciphers
        .outgoing
        .seal(nonce, buffer, transform::ASSOCIATED, text)?;
    buffer
        .get_mut(transform::TAG)
        .ok_or(MISPLACED)?
        .copy_from_slice(&tag);
    Ok(())
}

// SPDX-License-Identifier: GPL-2.0

//! A message as it arrives: its decryption and expansion, and what it will cost to serve.

use crate::{
    connection::Connection,
    counters::{Counter, Stopwatch},
    session::{Channel, SessionTable},
};
use kapi::buffer::Buffer;
use kernel::sync::Arc;
use proto::compression;
use proto::smb2::{
    self,
    credits::CREDIT_SIZE,
    data::WriteRequest,
    transform::{self, TransformHeader},
    Command, Header,
};

/// Longer messages are worth moving to another CPU. Shorter ones are decrypted on arrival.
const MAX_LIGHT_LEN: usize = 16 * 1024;
/// The weight of a transfer that is signed or encrypted, which may have up to 64 KiB.
const PROTECTED_WEIGHT: usize = 4;
/// A plain read lends its pages, so 256 KiB of them cost about what the request itself does.
const CREDITS_PER_WEIGHT: usize = 4;

/// Where a message is best served. A plain 4 KiB read has a `weight` of one.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// It starts after the earlier messages of this kind and the next.
    InOrder,
    /// A WRITE by RDMA. It starts in order, and may go on elsewhere once it has its data.
    Fetch { weight: usize },
    /// A READ. Unless it is of a pipe, it may run on any CPU.
    Read { weight: usize },
    /// It copies, signs or encrypts so much that nothing should wait behind it.
    Bulk,
}

/// A message that no exchange has begun to serve.
pub(crate) struct Incoming {
    pub(super) buffer: Buffer,
    /// Where the plain text starts.
    pub(super) start: usize,
    pub(super) encrypted_by: Option<Arc<Channel>>,
    /// The memory that it and its replies can take, by the credits that it spends.
    pub(crate) cost: usize,
    pub(crate) work: Work,
}

impl Incoming {
    /// `None` if the connection has ended over it.
    #[inline]
    pub(crate) fn new(table: &SessionTable, buffer: Buffer) -> Option<Self> {
        let mut this = Self {
            buffer,
            start: 0,
            encrypted_by: None,
            cost: 0,
            work: Work::InOrder,
        };
        if this.buffer.len() <= MAX_LIGHT_LEN && transform::is_encrypted(&this.buffer) {
            this.decrypt(table)?;
        }
        this.assess(&table.connection);
        Some(this)
    }

    fn text(&self) -> &[u8] {
        self.buffer.get(self.start..).unwrap_or(&[])
    }

    /// Whether it is still encrypted or compressed.
    #[inline]
    pub(super) fn is_wrapped(&self) -> bool {
        self.is_encrypted() || compression::is_compressed(self.text())
    }

    #[inline]
    fn is_encrypted(&self) -> bool {
        self.start == 0 && transform::is_encrypted(&self.buffer)
    }

    /// The memory that expanding it may take, as far as that can be seen yet.
    fn expansion(&self, connection: &Connection) -> usize {
        if compression::is_compressed(self.text()) {
            let len = compression::expanded_len(self.text());
            len.unwrap_or(0).min(connection.max_expanded())
        } else if transform::is_encrypted(self.text()) {
            connection.max_expanded()
        } else {
            0
        }
    }

    /// Sets `cost` and `work`, by the requests that can be seen yet.
    fn assess(&mut self, connection: &Connection) {
        let (mut credits, mut is_heavy, mut is_protected) = (0usize, false, false);
        let (mut count, mut last) = (0usize, None);
        for (header, bytes) in smb2::elements(self.text()).flatten() {
            let charge = usize::from(header.credit_charge.get().max(1));
            credits = credits.saturating_add(charge);
            is_protected = header.is_signed() || self.encrypted_by.is_some();
            match header.command() {
                Some(Command::Read) => is_heavy |= charge > 1 && is_protected,
                Some(Command::Write) => is_heavy |= charge > 1 && connection.link.is_rdma(),
                _ => {}
            }
            (count, last) = (count.saturating_add(1), Some((header.command(), bytes)));
        }
        let len = self.buffer.len().max(self.expansion(connection));
        let weight = if is_protected {
            PROTECTED_WEIGHT
        } else {
            credits.div_ceil(CREDITS_PER_WEIGHT)
        };
        let is_placed = |bytes| {
            smb2::body::<WriteRequest>(bytes, WriteRequest::SIZE)
                .is_ok_and(|it| it.length.get() == 0)
        };
        self.work = match last.filter(|_| count == 1) {
            _ if is_heavy || len > MAX_LIGHT_LEN => Work::Bulk,
            Some((Some(Command::Read), _)) => Work::Read { weight },
            Some((Some(Command::Write), bytes)) if is_placed(bytes) => Work::Fetch { weight },
            _ => Work::InOrder,
        };
        self.cost = credits.saturating_mul(CREDIT_SIZE).max(len);
    }

    /// Whether its first request names a share of files.
    pub(crate) fn is_for_disk(&self, table: &SessionTable) -> bool {
        let target = Header::parse(self.text()).and_then(|header| {
            let channel = table.channel(header.session_id.get())?;
            Some(channel.session.has_disk(header.tree_id.get()))
        });
        target.unwrap_or(false)
    }

    /// Decrypts and expands it, and assesses it again. `None` if the connection has ended.
    pub(super) fn reveal(&mut self, table: &SessionTable) -> Option<()> {
        if self.is_encrypted() {
            self.decrypt(table)?;
        }
        if compression::is_compressed(self.text()) {
            let connection = &table.connection;
            self.try_expand(connection)
                .map_err(|what| connection.violation(what))
                .ok()?;
        }
        self.assess(&table.connection);
        Some(())
    }

    /// MS-SMB2 3.3.5.2.1.1. `None` if the connection has ended.
    fn decrypt(&mut self, table: &SessionTable) -> Option<()> {
        let (connection, stopwatch) = (&table.connection, Stopwatch::start());
        let decrypted = self.try_decrypt(table);
        connection
            .counters
            .add(Counter::CryptoTime, stopwatch.nanos());
        decrypted.map_err(|what| connection.violation(what)).ok()
    }

    /// MS-SMB2 3.3.5.2.1.2.
    fn try_expand(&mut self, connection: &Connection) -> Result<(), &'static str> {
        const MALFORMED: &str = "a compressed message that does not expand";
        let len = compression::expanded_len(self.text()).map_err(|_| MALFORMED)?;
        let negotiated = connection
            .negotiated()
            .ok()
            .filter(|_| (1..=connection.max_expanded()).contains(&len));
        let negotiated =
            negotiated.ok_or("a compressed message that is too long or was not agreed on")?;
        let mut expanded = Buffer::with_capacity(connection.link.pool(), len)
            .and_then(|mut buffer| buffer.append_zeros(len).map(|()| buffer))
            .map_err(|_| "a compressed message for which there is no memory")?;
        negotiated
            .compression
            .expand(self.text(), &mut expanded)
            .map_err(|_| MALFORMED)?;
        let saved = len.saturating_sub(self.text().len());
        connection
            .counters
            .add(Counter::CompressionSavings, proto::wire::to_u64(saved));
        (self.buffer, self.start) = (expanded, 0);
        Ok(())
    }

    fn try_decrypt(&mut self, table: &SessionTable) -> Result<(), &'static str> {
        let header = TransformHeader::parse(&self.buffer).ok_or("a malformed transform header")?;
        let (connection, channel) = (&table.connection, table.channel(header.session_id.get()));
        let channel = channel.filter(|channel| channel.is_established() && connection.has_user());
        let channel = channel.ok_or("an encrypted message of no session")?;
        let ciphers = channel
            .session
            .ciphers()
            .ok_or("an encrypted message without a cipher")?;
        let (nonce, text) = (
            ciphers.used(&header.nonce),
            transform::LEN..self.buffer.len(),
        );
        let associated = transform::ASSOCIATED;
        if ciphers
            .incoming
            .open(nonce, &mut self.buffer, associated, text, header.signature)
            .is_err()
        {
            connection.counters.count(Counter::BadSignatures);
            return Err("a message that does not decrypt");
        }
        (self.start, self.encrypted_by) = (transform::LEN, Some(channel));
        Ok(())
    }
}

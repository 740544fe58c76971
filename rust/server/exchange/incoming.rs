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
    transform::{self, TransformHeader},
    Command, Header,
};

/// Longer messages are worth moving to another CPU. Shorter ones are decrypted on arrival.
const MAX_LIGHT_LEN: usize = 16 * 1024;

/// A message that no exchange has begun to serve.
pub(crate) struct Incoming {
    pub(super) buffer: Buffer,
    /// Where the plain text starts.
    pub(super) start: usize,
    pub(super) encrypted_by: Option<Arc<Channel>>,
    on_rdma: bool,
    /// The most that it may expand to.
    max_expanded: usize,
}

impl Incoming {
    /// `None` if the connection has ended over it.
    pub(crate) fn new(table: &SessionTable, buffer: Buffer) -> Option<Self> {
        let connection = &table.connection;
        let mut this = Self {
            buffer,
            start: 0,
            encrypted_by: None,
            on_rdma: connection.link.is_rdma(),
            max_expanded: connection.max_expanded(),
        };
        if this.buffer.len() <= MAX_LIGHT_LEN {
            this.decrypt(table)?;
        }
        Some(this)
    }

    fn text(&self) -> &[u8] {
        self.buffer.get(self.start..).unwrap_or(&[])
    }

    /// The memory that expanding it may take, as far as that can be seen yet.
    fn expansion(&self) -> usize {
        if compression::is_compressed(self.text()) {
            compression::expanded_len(self.text())
                .unwrap_or(0)
                .min(self.max_expanded)
        } else if transform::is_encrypted(self.text()) {
            self.max_expanded
        } else {
            0
        }
    }

    /// Those that can be seen yet.
    fn headers(&self) -> impl Iterator<Item = &Header> {
        let elements = smb2::elements(self.text());
        elements.flatten().map(|(header, _)| header)
    }

    /// The memory that it and its replies can take, by the credits that it spends.
    pub(crate) fn cost(&self) -> usize {
        let credits = self
            .headers()
            .map(|it| usize::from(it.credit_charge.get().max(1)));
        let paid_for = credits
            .fold(0, usize::saturating_add)
            .saturating_mul(CREDIT_SIZE);
        paid_for.max(self.buffer.len()).max(self.expansion())
    }

    /// Whether serving it means copying, signing or encrypting much.
    pub(crate) fn is_bulk(&self) -> bool {
        let is_heavy = |header: &Header| match header.command() {
            _ if header.credit_charge.get() <= 1 => false,
            Some(Command::Read) => header.is_signed() || self.encrypted_by.is_some(),
            Some(Command::Write) => self.on_rdma,
            _ => false,
        };
        self.buffer.len().max(self.expansion()) > MAX_LIGHT_LEN || self.headers().any(is_heavy)
    }

    /// MS-SMB2 3.3.5.2.1.1, unless it is plain text already. `None` if the connection has ended.
    pub(super) fn decrypt(&mut self, table: &SessionTable) -> Option<()> {
        if self.start != 0 || !transform::is_encrypted(&self.buffer) {
            return Some(());
        }
        let (connection, stopwatch) = (&table.connection, Stopwatch::start());
        let decrypted = self.try_decrypt(table);
        connection
            .counters
            .add(Counter::CryptoTime, stopwatch.nanos());
        decrypted.map_err(|what| connection.violation(what)).ok()
    }

    /// MS-SMB2 3.3.5.2.1.2, if it is compressed. `None` if the connection has ended.
    pub(super) fn expand(&mut self, connection: &Connection) -> Option<()> {
        if !compression::is_compressed(self.text()) {
            return Some(());
        }
        self.try_expand(connection)
            .map_err(|what| connection.violation(what))
            .ok()
    }

    fn try_expand(&mut self, connection: &Connection) -> Result<(), &'static str> {
        const MALFORMED: &str = "a compressed message that does not expand";
        let len = compression::expanded_len(self.text()).map_err(|_| MALFORMED)?;
        let negotiated = connection
            .negotiated()
            .ok()
            .filter(|_| (1..=self.max_expanded).contains(&len));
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

// SPDX-License-Identifier: GPL-2.0

//! What a command sees of its request, and what it may ask of the exchange.

use super::{gate::Admitted, output::Protection, Exchange, Phase};
use crate::{
    connection::Connection,
    counters::Counter,
    error::{Error, Result},
    pipe::Pipes,
    session::{Channel, Ciphers, Session, SessionTable, Signer},
    tree::Target,
};
use kernel::sync::Arc;
use proto::{
    smb2::{self, credits, Command, FileId, Header},
    wire::Wire,
    Status,
};
use store::{Open, Place, Transfer, Tree};

/// A request that the gate admitted. Its type says what the gate resolved for it.
pub(crate) struct Request<'a, S = (), T = ()> {
    pub(crate) header: &'a Header,
    /// From the header on, which is what offsets on the wire count from.
    pub(crate) message: &'a [u8],
    pub(crate) connection: &'a Arc<Connection>,
    /// The sessions of that connection.
    pub(crate) table: &'a Arc<SessionTable>,
    pub(crate) session: S,
    pub(crate) tree: T,
    pub(super) exchange: &'a mut Exchange,
    /// Its place in the share's file system, while it may use the VFS.
    pub(super) place: Option<Place<'a>>,
}

pub(crate) type SessionRequest<'a> = Request<'a, &'a Arc<Session>>;
pub(crate) type TreeRequest<'a> = Request<'a, &'a Arc<Session>, &'a Arc<Tree>>;
pub(crate) type PipeRequest<'a> = Request<'a, &'a Arc<Session>, &'a Arc<Pipes>>;

/// A request by what it is addressed to.
pub(crate) enum Scoped<'a> {
    Connection(Request<'a>, Option<&'a Arc<Channel>>),
    Session(SessionRequest<'a>),
    Disk(TreeRequest<'a>),
    Pipes(PipeRequest<'a>),
}

impl<'a> Scoped<'a> {
    pub(super) fn new(
        exchange: &'a mut Exchange,
        header: &'a Header,
        message: &'a [u8],
        admitted: &'a Admitted,
    ) -> Self {
        let request = Request {
            header,
            message,
            connection: &admitted.table.connection,
            table: &admitted.table,
            session: (),
            tree: (),
            exchange,
            place: None,
        };
        let needs_session = matches!(admitted.command, Command::Logoff | Command::TreeConnect);
        match (admitted.channel.as_ref(), &admitted.target) {
            (Some(channel), Some(Target::Disk(tree))) => {
                Self::Disk(request.within(&channel.session, tree))
            }
            (Some(channel), Some(Target::Pipes(pipes))) => {
                Self::Pipes(request.within(&channel.session, pipes))
            }
            (Some(channel), None) if needs_session => {
                Self::Session(request.within(&channel.session, ()))
            }
            (channel, _) => Self::Connection(request, channel),
        }
    }
}

impl<'a> Request<'a> {
    fn within<S, T>(self, session: S, tree: T) -> Request<'a, S, T> {
        Request {
            header: self.header,
            message: self.message,
            connection: self.connection,
            table: self.table,
            session,
            tree,
            exchange: self.exchange,
            place: None,
        }
    }

    /// Makes the reply, and the related requests that follow, those of this channel's session.
    pub(crate) fn set_channel(&mut self, channel: &Arc<Channel>) {
        self.exchange.element.header.session_id = channel.session.id.into();
        self.exchange.chain.channel = Some(channel.clone());
    }

    /// Signs the reply even if the request was not signed.
    pub(crate) fn sign_reply(&mut self, channel: &Arc<Channel>) {
        self.exchange.element.protection = Protection::Sign(channel.clone());
    }
}

impl SessionRequest<'_> {
    /// Makes the reply, and the related requests that follow, those of this tree connect.
    pub(crate) fn set_tree(&mut self, id: u32) {
        self.exchange.element.header.tree_id = id.into();
        self.exchange.chain.tree_id = id;
    }
}

impl<'a, S, T> Request<'a, S, T> {
    /// The fixed part of the body.
    pub(crate) fn body<B: Wire>(&self, structure_size: u16) -> Result<&'a B> {
        Ok(smb2::body(self.message, structure_size)?)
    }

    /// Refuses `len` bytes of input or output that its credits do not pay for.
    #[inline]
    pub(crate) fn check_charge(&self, len: usize) -> Result {
        let charge = self
            .connection
            .effective_charge(self.header.credit_charge.get());
        let paid = credits::pays_for(charge, len);
        paid.then_some(()).ok_or(Status::INVALID_PARAMETER.into())
    }

    /// Also refuses more than the negotiated transaction size.
    pub(crate) fn check_payload(&self, len: usize) -> Result {
        if len > self.connection.negotiated()?.max_transact {
            return Err(Status::INVALID_PARAMETER.into());
        }
        self.check_charge(len)
    }

    /// The most output that a reply can carry. An RDMA client may take less than it asks for.
    pub(crate) fn max_output(&self) -> usize {
        self.connection.max_output()
    }

    /// Whether nothing follows it in its compound.
    pub(crate) fn is_last(&self) -> bool {
        self.exchange.element.is_last
    }

    /// Keeps the READ that ends a message under way until the client has the reply's pages.
    pub(crate) fn lend(&mut self, transfer: Transfer) {
        self.exchange.lender = Some(transfer);
    }

    /// Undoes [`Self::lend`], since the pages have been copied.
    #[inline]
    pub(crate) fn end_loan(&mut self) {
        self.exchange.lender = None;
    }

    /// The ciphers, if it came encrypted.
    pub(crate) fn ciphers(&self) -> Option<&Ciphers> {
        self.exchange.encrypted_by.as_ref()?.session.ciphers()
    }

    /// The channel's key, if it came signed.
    pub(crate) fn signer(&self) -> Option<&Signer> {
        match &self.exchange.element.protection {
            Protection::Sign(channel) => channel.signer(),
            _ => None,
        }
    }

    /// Adds to a counter of the connection and the share.
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        self.exchange.count(counter, amount);
    }

    /// Counts the time from now on as that of `phase`.
    pub(crate) fn begin(&mut self, phase: Phase) {
        self.exchange.timeline.begin(phase);
    }

    /// Counts the request's time from its admission on as that of storage.
    pub(crate) fn count_as_storage(&mut self) {
        self.exchange.timeline.rename(Phase::Storage);
    }

    /// Ends the connection of a client that broke the protocol.
    pub(crate) fn violation(&self, what: &str) -> Error {
        self.exchange.violation(what)
    }

    /// Makes this the file of the related requests that follow.
    pub(crate) fn set_file(&mut self, id: FileId) {
        self.exchange.chain.file = Some(Ok(id));
    }

    /// The id that a request means: in a related one, that of the request before.
    #[inline]
    pub(crate) fn file_id(&mut self, id: FileId) -> Result<FileId> {
        let id = self.exchange.chain.file.unwrap_or(Ok(id))?;
        self.set_file(id);
        Ok(id)
    }
}

impl TreeRequest<'_> {
    /// The open that the request is about (MS-SMB2 3.3.5.2.10).
    pub(crate) fn open(&mut self, id: FileId) -> Result<Arc<Open>> {
        let open = self
            .session
            .opens
            .get(self.file_id(id)?, Some(self.tree.id))?;
        let element = &mut self.exchange.element;
        if element.counted_by.is_none() {
            let sequence = (self.session.dialect.is_smb3()).then(|| self.header.channel_sequence());
            let is_change = matches!(
                self.header.command(),
                Some(Command::Write | Command::SetInfo | Command::Ioctl)
            );
            let replay = self.header.is_replay();
            match open
                .channel_sequence
                .lock()
                .begin(sequence, replay, is_change)
            {
                Some(counted) => element.counted_by = Some((open.clone(), counted)),
                None if is_change => return Err(Status::FILE_NOT_AVAILABLE.into()),
                None => {}
            }
        }
        Ok(open)
    }

    /// Says that only the reply is left. If that is stuck on a dead channel, it must not hold up
    /// the writes that the client replays on another (MS-SMB2 3.3.5.2.10).
    pub(crate) fn finish_with_open(&mut self) {
        self.exchange.leave_channel_sequence();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! One message from a client, a single request or a compound, and the replies to it.

mod context;
mod gate;
mod incoming;
mod notification;
mod output;
mod parked;
mod reply;
mod request;
mod timeline;
mod waiting;
mod watchdog;

pub(crate) use context::Context;
pub(crate) use incoming::{Incoming, Work};
pub(crate) use notification::{lease_break, oplock_break};
pub(crate) use reply::{Preauth, Reply};
pub(crate) use request::{PipeRequest, Request, Scoped, SessionRequest, TreeRequest};
pub(crate) use timeline::Phase;

use crate::{
    connection::{Charge, Connection},
    counters::Counter,
    error::{Error, Result},
    session::Channel,
    tree::TreeConnect,
};
use core::{future::Future, ops::Range};
use kapi::{buffer::Buffer, task::boxed, trace};
use kernel::sync::Arc;
use output::{Output, Protection};
use proto::{
    smb2::{self, negotiate, Command, FileId, Header},
    Status,
};
use store::{Open, Transfer};
use timeline::Timeline;
use transport::MemoryBackoff;

/// Carries out the requests that an exchange has admitted.
pub(crate) trait Handler: Send + Sync {
    /// Appends the body of the reply, or fails.
    fn handle(
        &self,
        command: Command,
        request: Scoped<'_>,
        reply: &mut Reply,
    ) -> impl Future<Output = Result> + Send;

    /// Answers the NEGOTIATE of SMB1. An error ends the connection.
    fn handle_smb1(&self, connection: &Connection, message: &[u8], reply: &mut Reply) -> Result;
}

/// What a related request inherits from the one before (MS-SMB2 3.3.5.2.7.2).
#[derive(Default)]
struct Chain {
    channel: Option<Arc<Channel>>,
    tree_id: u32,
    /// The file, or why its CREATE failed.
    file: Option<Result<FileId>>,
}

/// The request that is being served.
#[derive(Default)]
struct Element {
    /// The request's header, with the ids that the reply is to carry.
    header: Header,
    protection: Protection,
    is_last: bool,
    /// Whether it is listed among the connection's pending requests.
    pending: bool,
    /// Whether an interim reply was sent.
    is_async: bool,
    /// The open that counts it as outstanding.
    counted_by: Option<(Arc<Open>, proto::smb2::channel_sequence::Counted)>,
}

/// The state of one message, from its arrival to its last reply. Its task owns it.
struct Exchange {
    context: Arc<Context>,
    connection: Arc<Connection>,
    /// The watchdog has it, and `output`, while the request is parked.
    charge: Option<Charge>,
    parked_at: Option<usize>,
    /// Whether the charge could not be raised to what the decrypted requests ask for.
    over_budget: bool,
    message_len: usize,
    timeline: Timeline,
    /// The channel whose session encrypted the message, and encrypts the replies.
    encrypted_by: Option<Arc<Channel>>,
    /// The latest tree connect that was used, for its share's counters.
    tree: Option<Arc<TreeConnect>>,
    chain: Chain,
    element: Element,
    output: Output,
    /// The READ whose reply, the last one, refers to pages of the cache.
    lender: Option<Transfer>,
}

/// Serves a message to its end. A reply that cannot be made or sent ends the connection.
pub(crate) async fn run(
    handler: Arc<impl Handler>,
    context: Arc<Context>,
    mut incoming: Incoming,
    mut charge: Charge,
) {
    let mut exchange = Exchange::new(context);
    if incoming.is_wrapped() {
        if incoming.reveal(&exchange.context.table).is_none() {
            return;
        }
        exchange.over_budget = !charge.try_raise(incoming.cost);
        exchange.timeline.begin(Phase::Other);
    }
    exchange.encrypted_by = incoming.encrypted_by.take();
    exchange.charge = Some(charge);
    exchange.message_len = incoming.buffer.len();
    let served = if negotiate::is_smb1(&incoming.buffer) {
        exchange.serve_smb1(&*handler, &incoming.buffer)
    } else {
        exchange
            .serve_all(&*handler, &mut incoming.buffer, incoming.start)
            .await
    };
    drop(incoming);
    if served.is_err() || exchange.flush().await.is_err() {
        exchange.connection.close();
    }
    if let Some(transfer) = exchange.lender.take() {
        transfer.sent(exchange.connection.id, exchange.connection.link.sent());
    }
    for (counter, nanos) in exchange.timeline.counts() {
        if nanos != 0 {
            exchange.count(counter, nanos);
        }
    }
}

impl Exchange {
    #[inline]
    fn new(context: Arc<Context>) -> Self {
        Self {
            connection: context.connection().clone(),
            context,
            charge: None,
            parked_at: None,
            over_budget: false,
            message_len: 0,
            timeline: Timeline::start(),
            encrypted_by: None,
            tree: None,
            chain: Chain::default(),
            element: Element::default(),
            output: Output::default(),
            lender: None,
        }
    }

    fn count(&self, counter: Counter, amount: u64) {
        self.connection.counters.add(counter, amount);
        if let Some(tree) = &self.tree {
            tree.usage.counters.add(counter, amount);
        }
    }

    /// Ends the connection, and returns an error that ends the exchange.
    fn violation(&self, what: &str) -> Error {
        self.connection.violation(what);
        Status::CONNECTION_DISCONNECTED.into()
    }

    /// The multi-protocol negotiate (MS-SMB2 3.3.5.3).
    fn serve_smb1(&mut self, handler: &impl Handler, message: &[u8]) -> Result {
        if !self.connection.consume_credits(0, 1) {
            return Err(self.violation("SMB1 after the negotiation"));
        }
        self.element.header = Header::from_server(Command::Negotiate, 0);
        let mut reply = Reply::new(self)?;
        handler.handle_smb1(&self.connection, message, &mut reply)?;
        self.finish_reply(reply, Ok(()))
    }

    async fn serve_all(
        &mut self,
        handler: &impl Handler,
        buffer: &mut Buffer,
        mut start: usize,
    ) -> Result {
        self.check_chain(buffer.get(start..).unwrap_or(&[]))?;
        while start < buffer.len() {
            let range = self.begin_element(buffer, start)?;
            start = range.end;
            self.trace_request();
            let admitted = self.admit(buffer, range.clone());
            if self.connection.closed.is_set() {
                return Err(Status::CONNECTION_DISCONNECTED.into());
            }
            let header = self.element.header;
            if header.command() == Some(Command::Cancel) {
                if admitted.is_ok() {
                    self.cancel(&header);
                }
                continue;
            }
            self.count(Counter::Requests, 1);
            let mut backoff = MemoryBackoff::default();
            let mut reply = loop {
                if let Ok(reply) = Reply::new(self) {
                    break reply;
                }
                if !backoff.wait().await {
                    return Err(Status::INSUFFICIENT_RESOURCES.into());
                }
            };
            let outcome = match &admitted {
                Ok(admitted) => {
                    let message = buffer.get(range).unwrap_or(&[]);
                    let request = Scoped::new(self, &header, message, admitted);
                    handler.handle(admitted.command, request, &mut reply).await
                }
                Err(error) => Err(*error),
            };
            self.timeline.begin(Phase::Other);
            self.unpark().await;
            self.end_element(outcome);
            if !self
                .output
                .has_room_for(&reply, self.connection.link.max_send())
            {
                boxed(|| self.flush())?.await?;
            }
            self.finish_reply(reply, outcome)?;
        }
        Ok(())
    }

    /// Returns where the request that starts at `start` lies.
    #[inline]
    fn begin_element(&mut self, buffer: &[u8], start: usize) -> Result<Range<usize>> {
        let mut elements = smb2::elements(buffer.get(start..).unwrap_or(&[])).flatten();
        let (header, bytes) = elements.next().ok_or(Status::INVALID_PARAMETER)?;
        self.element = Element {
            header: *header,
            is_last: elements.next().is_none(),
            ..Element::default()
        };
        Ok(start..start.saturating_add(bytes.len()))
    }

    fn trace_request(&self) {
        let header = &self.element.header;
        let (id, command) = (header.message_id.get(), header.command.get());
        let (session, tree) = (header.session_id.get(), header.tree_id.get());
        trace::request(self.connection.id, id, command, session, tree);
    }

    #[inline]
    fn end_element(&mut self, outcome: Result) {
        self.leave_channel_sequence();
        let header = &self.element.header;
        if self.element.pending {
            self.connection.remove_pending(header.message_id.get());
        }
        if let (Some(Command::Create), Err(error)) = (header.command(), outcome) {
            self.chain.file = Some(Err(error));
        }
    }

    #[inline]
    fn leave_channel_sequence(&mut self) {
        if let Some((open, counted)) = self.element.counted_by.take() {
            open.channel_sequence.lock().finish(counted);
        }
    }

    /// MS-SMB2 3.3.5.16. An async id is its request's message id, which is never zero by then.
    fn cancel(&self, header: &Header) {
        let message_id = header.async_id().unwrap_or(header.message_id.get());
        self.connection.pending.cancel(message_id);
    }
}

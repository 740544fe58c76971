// SPDX-License-Identifier: GPL-2.0

//! The checks that every request passes before its command sees it (MS-SMB2 3.3.5.2).

use super::{output::Protection, Chain, Exchange, Phase};
use crate::{
    counters::Counter,
    error::Result,
    session::{Channel, SessionTable},
    tree::Target,
};
use core::ops::Range;
use kapi::buffer::Buffer;
use kernel::sync::Arc;
use proto::{
    smb2::{self, session::SetupRequest, Command, Dialect, HEADER_LEN, SIGNATURE},
    wire, Status,
};

const MAX_COMPOUND: usize = 128;

/// Proof that a request passed, with what it may use. Only the gate makes one.
pub(super) struct Admitted {
    pub(super) table: Arc<SessionTable>,
    pub(super) command: Command,
    /// For all but NEGOTIATE, ECHO, CANCEL and the start of a logon.
    pub(super) channel: Option<Arc<Channel>>,
    /// For TREE_DISCONNECT and all commands on files.
    pub(super) target: Option<Target>,
}

impl Exchange {
    /// Takes the message ids of a whole compound, before any of its requests can wait.
    #[inline]
    pub(super) fn check_chain(&self, chain: &[u8]) -> Result {
        let negotiated = self.connection.negotiated().is_ok();
        for (index, element) in smb2::elements(chain).enumerate() {
            let Some((header, _)) = element else {
                return Err(self.violation("a malformed message"));
            };
            if index >= MAX_COMPOUND {
                self.connection.excess("a compound that is too long");
                return Err(Status::CONNECTION_DISCONNECTED.into());
            }
            if (header.command() == Some(Command::Negotiate)) == negotiated {
                return Err(self.violation("no NEGOTIATE, or a second one"));
            }
            if let Some(channel) = &self.encrypted_by {
                let own_session = if header.is_related() {
                    index != 0
                } else {
                    header.session_id.get() == channel.session.id
                };
                if !own_session && header.command() != Some(Command::Cancel) {
                    return Err(self.violation("a request under another session's key"));
                }
            }
            let (id, charge) = (header.message_id.get(), header.credit_charge.get());
            if header.command() != Some(Command::Cancel)
                && !self.connection.consume_credits(id, charge)
            {
                return Err(self.violation("a message id that it was not granted"));
            }
        }
        Ok(())
    }

    /// Checks the current request, which lies in `range`, and settles how its reply is protected.
    #[inline]
    pub(super) fn admit(&mut self, buffer: &mut Buffer, range: Range<usize>) -> Result<Admitted> {
        let related = self.element.header.is_related();
        let inherited = self.chain.channel.clone().filter(|_| related);
        if let Some(channel) = &inherited {
            self.element.header.session_id = channel.session.id.into();
            self.element.header.tree_id = self.chain.tree_id.into();
        } else {
            self.chain = Chain::default();
        }
        let command = self.element.header.command();
        let channel = self.find_channel(buffer.get(range.clone()).unwrap_or(&[]))?;
        self.verify(channel.as_ref(), buffer, range)?;
        let command = command.filter(|_| !related || inherited.is_some());
        let command = command.ok_or(Status::INVALID_PARAMETER)?;
        if self.over_budget {
            return Err(self.connection.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        let target = match command {
            Command::Negotiate | Command::SessionSetup | Command::Echo | Command::Cancel => None,
            _ => self.check_session(command, channel.as_ref())?,
        };
        Ok(Admitted {
            table: self.context.table.clone(),
            command,
            channel,
            target,
        })
    }

    /// For a binding that starts, this is a channel that the connection does not have yet.
    fn find_channel(&self, message: &[u8]) -> Result<Option<Arc<Channel>>> {
        let header = &self.element.header;
        let id = header.session_id.get();
        // A binding that was under way when its session ended is still listed.
        let known = self
            .context
            .table
            .channel(id)
            .filter(|it| !it.session.ended.is_set());
        let setup = wire::view::<SetupRequest>(message.get(HEADER_LEN..).unwrap_or(&[]));
        match header.command() {
            Some(Command::SessionSetup)
                if known.is_none() && setup.is_ok_and(|it| it.is_binding()) =>
            {
                // Another group is another server, which does not know the session.
                let group = self.context.connection().group_name();
                let session = self.context.sessions.get(id);
                let session = session.filter(|it| it.group_name() == group);
                session.map(Channel::new).transpose()
            }
            Some(Command::SessionSetup | Command::Logoff) => Ok(known),
            _ => Ok(known.filter(|channel| channel.is_established())),
        }
    }

    /// MS-SMB2 3.3.5.2.4.
    fn verify(
        &mut self,
        channel: Option<&Arc<Channel>>,
        buffer: &mut Buffer,
        range: Range<usize>,
    ) -> Result {
        let header = self.element.header;
        if self.encrypted_by.is_some() {
            return Ok(());
        }
        if !header.is_signed() {
            // Clients do not reliably sign a CANCEL, and it can only make a request fail.
            let exempt = header.command() == Some(Command::Cancel);
            let required = channel.is_some_and(|it| it.session.signing_required());
            return if required && !exempt {
                Err(Status::ACCESS_DENIED.into())
            } else {
                Ok(())
            };
        }
        // Until the signature is proven, the reply is not signed: anybody could otherwise
        // collect GMAC tags with a repeated nonce.
        self.element.protection = Protection::EchoSignature;
        let Some(channel) = channel else {
            return Err(match header.command() {
                Some(Command::Negotiate) => Status::INVALID_PARAMETER.into(),
                _ if header.is_related() => Status::INVALID_PARAMETER.into(),
                _ => Status::USER_SESSION_DELETED.into(),
            });
        };
        let signer = channel.signer().ok_or(Status::NOT_SUPPORTED)?;
        let element = buffer.get_mut(range.clone());
        element
            .and_then(|it| it.get_mut(SIGNATURE))
            .ok_or(Status::INVALID_PARAMETER)?
            .fill(0);
        let before = self.timeline.rename(Phase::Crypto);
        let valid = signer.verify(
            buffer,
            range.clone(),
            &header.gmac_nonce(),
            &header.signature,
        );
        self.timeline.begin(before);
        if !valid? {
            self.connection.counters.count(Counter::BadSignatures);
            return Err(Status::ACCESS_DENIED.into());
        }
        // The pre-authentication hash of a binding covers the signature.
        let signature = buffer.get_mut(range).and_then(|it| it.get_mut(SIGNATURE));
        signature
            .into_iter()
            .for_each(|field| field.copy_from_slice(&header.signature));
        self.element.protection = Protection::Sign(channel.clone());
        Ok(())
    }

    /// MS-SMB2 3.3.5.2.9 and 3.3.5.2.11. Returns the tree connect, if the command needs one.
    fn check_session(
        &mut self,
        command: Command,
        channel: Option<&Arc<Channel>>,
    ) -> Result<Option<Target>> {
        let channel = channel.ok_or(Status::USER_SESSION_DELETED)?;
        let (session, header) = (&channel.session, &self.element.header);
        let encrypted = self.encrypted_by.is_some();
        // Only its own connection may end a session whose first logon is under way.
        if !channel.is_established() && session.security.as_ref().is_some() {
            return Err(Status::USER_SESSION_DELETED.into());
        }
        (self.chain.channel, self.chain.tree_id) = (Some(channel.clone()), header.tree_id.get());
        if session.is_expired()
            && !matches!(command, Command::Logoff | Command::Close | Command::Lock)
        {
            return Err(Status::NETWORK_SESSION_EXPIRED.into());
        }
        if session.is_encrypted() && !encrypted {
            return Err(Status::ACCESS_DENIED.into());
        }
        session.adjust_ration(&self.connection, command, encrypted);
        let protected = encrypted || header.is_signed() || !session.is_authenticated();
        match command {
            // The signature is what proves that both sides saw the same negotiation.
            Command::TreeConnect if session.dialect == Dialect::SMB311 && !protected => {
                return Err(self.violation("an unsigned TREE_CONNECT"));
            }
            Command::Logoff | Command::TreeConnect => return Ok(None),
            _ => {}
        }
        let (connect, target) = session
            .tree(header.tree_id.get())
            .ok_or(Status::NETWORK_NAME_DELETED)?;
        if connect.encrypted && !encrypted {
            return Err(Status::ACCESS_DENIED.into());
        }
        self.tree = Some(connect);
        Ok(Some(target))
    }
}

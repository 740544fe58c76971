// SPDX-License-Identifier: GPL-2.0

//! One DCE/RPC connection over TCP, without its I/O: it binds, logs on, and turns packets into calls
//! and results into packets (MS-RPCE 3.3.3.5).

use super::{
    ndr::{Ndr, Reader},
    pdu::{self, Header},
    presentation::Presentation,
    security::{Channel, Layout, Trailer},
    verification, Syntax, FAULT_ACCESS_DENIED, FAULT_INTERFACE, NO_AUTHENTICATION,
};
use crate::{
    auth::{
        context::{Handshake, Progress},
        Refusal,
    },
    identity::Identity,
    policy::Policy,
};
use std::{mem, net::SocketAddr, time::Duration};

/// The stub data of one call. The longest that we know has four names.
pub const MAX_REQUEST: usize = 8 << 10;
const WHOLE: u8 = pdu::FIRST | pdu::LAST;
/// reason_not_specified, and the one protocol version that we speak.
const REJECTED: [u8; 5] = [0, 0, 1, 5, 0];

/// A call that is still to be answered.
#[derive(Clone, Copy)]
pub struct Call {
    header: Header,
    pub(super) context: u16,
    pub interface: Syntax,
    pub operation: u16,
}

impl Call {
    pub fn id(&self) -> u32 {
        self.header.call
    }
}

/// What a packet means to the service.
pub enum Event {
    Nothing,
    Call(Call, Vec<u8>),
    /// The client asks for an end of this call, and waits for the fault.
    Cancelled(u32),
    /// The client wants no answer to this call any more.
    Orphaned(u32),
    /// With the time for which the logon holds.
    LoggedOn(Option<Duration>),
    /// The connection is of no more use.
    Refused(Refusal),
}

/// Why the connection is to be closed, once its output has been sent.
pub type Broken = &'static str;
const MALFORMED: Broken = "a malformed packet";

enum Security {
    None,
    LoggingOn(Trailer, Handshake),
    Established(Channel, Identity),
    Refused,
}

/// The state of one connection.
pub struct Association {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    group: u32,
    interfaces: &'static [Syntax],
    presentation: Presentation<Syntax>,
    is_bound: bool,
    signs_header: bool,
    security: Security,
    /// The call id and the stub data of the fragments so far.
    request: Option<(u32, Vec<u8>)>,
    /// The packets to send.
    pub output: Vec<Vec<u8>>,
}

impl Association {
    pub fn new([local, peer]: [SocketAddr; 2], group: u32, interfaces: &'static [Syntax]) -> Self {
        Self {
            local,
            peer,
            group,
            interfaces,
            presentation: Presentation::new(),
            is_bound: false,
            signs_header: false,
            security: Security::None,
            request: None,
            output: Vec::new(),
        }
    }

    /// Skips the logon.
    #[cfg(any(test, feature = "fuzz"))]
    pub(super) fn establish(&mut self, channel: Channel, user: Identity) {
        self.security = Security::Established(channel, user);
    }

    /// Who has logged on. Each call is then signed by them.
    pub fn user(&self) -> Option<&Identity> {
        match &self.security {
            Security::Established(_, user) => Some(user),
            _ => None,
        }
    }

    /// Takes one whole packet.
    pub fn receive(&mut self, policy: &Policy, packet: &mut [u8]) -> Result<Event, Broken> {
        let header = packet.first_chunk().and_then(Header::parse);
        let header = header.filter(|it| it.length == packet.len());
        let header = header.ok_or(MALFORMED)?;
        match (header.kind, self.is_bound) {
            (pdu::BIND, false) | (pdu::ALTER_CONTEXT | pdu::AUTH3, true) => {
                self.bind(policy, header, packet)
            }
            (pdu::REQUEST, true) => self.fragment(header, packet),
            (pdu::CANCEL | pdu::ORPHANED, true) => {
                // A signature uses up a number, so it is checked even where it is optional.
                // Nobody else may end a wait of which the client would not hear again.
                if header.token_length != 0 || header.kind == pdu::ORPHANED {
                    self.stub(&header, packet, pdu::HEADER)?;
                }
                if header.kind == pdu::CANCEL {
                    return Ok(Event::Cancelled(header.call));
                }
                self.request.take_if(|(call, _)| *call == header.call);
                Ok(Event::Orphaned(header.call))
            }
            _ => Err("a packet out of turn"),
        }
    }

    fn bind(&mut self, policy: &Policy, header: Header, packet: &[u8]) -> Result<Event, Broken> {
        let layout = match header.token_length {
            0 => None,
            _ => Some(Layout::of(&header, packet).ok_or(MALFORMED)?),
        };
        let mut answer = None;
        if header.kind != pdu::AUTH3 {
            let end = layout.as_ref().map_or(packet.len(), |it| it.body_end);
            answer = Some(self.answer_bind(header, &packet[pdu::HEADER..end])?);
        }
        let Some(layout) = layout else {
            self.output.push(answer.ok_or(MALFORMED)?);
            return Ok(Event::Nothing);
        };
        let trailer = layout.trailer;
        let handshake = match (
            mem::replace(&mut self.security, Security::None),
            trailer.provider(),
        ) {
            (Security::None, Some(provider)) if answer.is_some() => Handshake::New(provider),
            (Security::LoggingOn(first, handshake), _) if first == trailer => handshake,
            // A client may name its context again when it adds an interface.
            (Security::Established(channel, user), _) if channel.trailer == trailer => {
                self.security = Security::Established(channel, user);
                self.output.extend(answer);
                return Ok(Event::Nothing);
            }
            (_, provider) => {
                self.reject(header, &NO_AUTHENTICATION);
                return Err(
                    provider.map_or("no signing with NTLM or Kerberos", |_| "a second logon")
                );
            }
        };
        let step = handshake.step(policy, self.peer.ip(), &packet[layout.token..]);
        let (progress, token) = match step {
            Ok(outcome) => outcome,
            Err(refusal) => {
                self.reject(header, &REJECTED);
                return Ok(Event::Refused(refusal));
            }
        };
        if let Some(answer) = answer {
            let answer = trailer.attach(answer, &token);
            self.output.push(answer.ok_or(MALFORMED)?);
        }
        Ok(self.advance(trailer, progress))
    }

    fn answer_bind(&mut self, header: Header, body: &[u8]) -> Result<Vec<u8>, Broken> {
        let (interfaces, port) = (self.interfaces, self.local.port().to_string());
        let find = |wanted| {
            interfaces
                .iter()
                .any(|it| it.serves(wanted))
                .then_some(wanted)
        };
        let (body, endpoint) = (&mut Reader::new(body), (&*port, self.group));
        let answer = self.presentation.bind(header.kind, body, endpoint, find);
        let signing = header.flags & pdu::HEADER_SIGNING;
        // Anybody on the path can send this packet, so after the logon it changes nothing.
        self.signs_header |= signing != 0 && self.user().is_none();
        self.is_bound = true;
        Ok(header.reply(header.kind + 1, WHOLE | signing, &answer.ok_or(MALFORMED)?))
    }

    /// AUTH3 has no answer, so the fault comes with the first call.
    fn reject(&mut self, header: Header, reason: &[u8]) {
        self.security = Security::Refused;
        self.output.extend(match header.kind {
            pdu::BIND => Some(header.reply(pdu::BIND_NAK, WHOLE, reason)),
            pdu::AUTH3 => None,
            _ => Some(header.fault(0, FAULT_ACCESS_DENIED)),
        });
    }

    fn advance(&mut self, trailer: Trailer, progress: Progress) -> Event {
        // Fragments from before the logon are nobody's.
        self.request = None;
        match progress {
            Progress::Continue(handshake) => {
                self.security = Security::LoggingOn(trailer, handshake);
                Event::Nothing
            }
            Progress::Done(done) => {
                let channel = Channel {
                    trailer,
                    signs_header: self.signs_header,
                    protection: done.protection,
                };
                self.security = Security::Established(channel, done.user);
                Event::LoggedOn(done.lifetime)
            }
        }
    }

    fn stub<'a>(
        &mut self,
        header: &Header,
        packet: &'a mut [u8],
        start: usize,
    ) -> Result<&'a [u8], Broken> {
        let stub = match &mut self.security {
            Security::None if header.token_length == 0 => packet.get(start..),
            Security::Established(channel, _) => channel.open(header, packet, start),
            _ => None,
        };
        stub.ok_or_else(|| {
            self.output.push(header.fault(0, FAULT_ACCESS_DENIED));
            "a call without the right signature"
        })
    }

    fn fragment(&mut self, header: Header, packet: &mut [u8]) -> Result<Event, Broken> {
        let mut fields = Reader::new(&packet[pdu::HEADER..]);
        let fields = fields.long().and(fields.short().zip(fields.short()));
        let (context, operation) = fields.ok_or(MALFORMED)?;
        let has_object = header.flags & pdu::OBJECT_UUID != 0;
        let start = pdu::RESPONSE_HEADER + if has_object { 16 } else { 0 };
        let part = self.stub(&header, packet, start)?;
        let mut stub = match (self.request.take(), header.flags & pdu::FIRST != 0) {
            (None, true) => Vec::new(),
            (Some((call, stub)), false) if call == header.call => stub,
            _ => return Err("a fragment out of turn"),
        };
        if stub.len() + part.len() > MAX_REQUEST {
            return Err("a call that is too long");
        }
        stub.extend(part);
        if header.flags & pdu::LAST == 0 {
            self.request = Some((header.call, stub));
            return Ok(Event::Nothing);
        }
        let Some(interface) = self.presentation.interface(context) else {
            self.output.push(header.fault(context, FAULT_INTERFACE));
            return Ok(Event::Nothing);
        };
        let call = Call {
            header,
            context,
            interface,
            operation,
        };
        if self.user().is_some() && !verification::agrees(&stub, &call, self.signs_header) {
            self.fault(&call, FAULT_ACCESS_DENIED);
            return Err("a call that was changed on its way");
        }
        Ok(Event::Call(call, stub))
    }

    pub fn fault(&mut self, call: &Call, code: u32) {
        self.output.push(call.header.fault(call.context, code));
    }

    pub fn respond(&mut self, call: &Call, outputs: &[Ndr]) -> Result<(), Broken> {
        let (stub, limit) = (Ndr::encode(outputs), self.presentation.max_fragment());
        let Security::Established(channel, _) = &mut self.security else {
            let packets = call.header.response(call.context, &stub, limit);
            self.output.extend(packets);
            return Ok(());
        };
        let limit = limit - channel.overhead();
        for packet in call.header.response(call.context, &stub, limit) {
            let packet = channel.protect(packet);
            self.output.push(packet.ok_or("a failure to sign")?);
        }
        Ok(())
    }
}

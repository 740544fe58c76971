// SPDX-License-Identifier: GPL-2.0

//! DCE/RPC: the named pipes of IPC$ with the interfaces behind them, and associations over TCP.

pub mod association;
pub mod epmapper;
mod lsarpc;
pub mod ndr;
pub mod pdu;
mod presentation;
#[cfg(any(test, feature = "fuzz"))]
pub mod samples;
mod samr;
mod security;
mod srvsvc;
#[cfg(test)]
mod tests;
mod verification;
mod winreg;
mod wkssvc;

use crate::{
    identity::Identity,
    policy::Policy,
    status::{Result, Status},
    text,
};
use ndr::{Ndr, Reader};
use pdu::Header;
use presentation::Presentation;
use std::{collections::VecDeque, net::IpAddr};

const MAX_REQUEST: usize = 128 << 10;
const NDR_SYNTAX: Syntax = Syntax(0x8a885d04_1ceb_11c9_9fe8_08002b104860, 2);
/// authentication_type_not_recognized, and the one protocol version that we speak.
const NO_AUTHENTICATION: [u8; 5] = [8, 0, 1, 5, 0];

pub const FAULT_ACCESS_DENIED: u32 = 5;
pub const FAULT_BAD_STUB: u32 = 0x6f7;
pub const FAULT_OPERATION: u32 = 0x1c01_0002;
const FAULT_INTERFACE: u32 = 0x1c01_0003;

/// A UUID and a version.
#[derive(Clone, Copy, PartialEq)]
pub struct Syntax(pub u128, pub u32);

impl Syntax {
    /// Whether this version of an interface will do for a client that has `wanted`. The upper half
    /// of a version is its minor number.
    pub fn serves(self, wanted: Self) -> bool {
        self.0 == wanted.0 && self.1 as u16 == wanted.1 as u16 && self.1 >= wanted.1
    }

    /// The first three fields of a UUID are little-endian on the wire.
    fn swap(mut uuid: [u8; 16]) -> [u8; 16] {
        [0..4, 4..6, 6..8]
            .into_iter()
            .for_each(|field| uuid[field].reverse());
        uuid
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        let uuid = Self::swap(reader.bytes(16)?.try_into().ok()?);
        Some(Self(u128::from_be_bytes(uuid), reader.long()?))
    }

    fn encode(self) -> Ndr {
        Ndr::Struct(vec![
            Ndr::Bytes(Self::swap(self.0.to_be_bytes()).into()),
            Ndr::Long(self.1),
        ])
    }
}

/// The user on whose behalf a method runs.
struct Caller<'a> {
    policy: &'a Policy,
    user: &'a Identity,
    peer: IpAddr,
    group: &'a str,
}

impl Caller<'_> {
    fn is_administrator(&self) -> bool {
        self.policy.is_administrator(self.user, self.peer)
    }
}

/// The out parameters and the return value; None if the request does not decode.
type Outputs = Option<Vec<Ndr>>;
type Method = fn(&Caller, &mut Reader) -> Outputs;

/// An RPC interface, with its methods by their numbers.
struct Interface {
    pipe: &'static str,
    syntax: Syntax,
    /// Whether it answers guests who have a share to go to. Those that name users never do.
    takes_guests: bool,
    methods: &'static [(u16, Method)],
}

const INTERFACES: [&Interface; 6] = [
    &srvsvc::INTERFACE,
    &wkssvc::INTERFACE,
    &lsarpc::INTERFACE,
    &lsarpc::DSSETUP,
    &samr::INTERFACE,
    &winreg::INTERFACE,
];

/// An open named pipe, and the RPC association on it.
pub struct Pipe {
    name: &'static str,
    user: Identity,
    pub peer: IpAddr,
    /// The cluster group to whose address the client has connected, or nothing.
    group: String,
    presentation: Presentation<&'static Interface>,
    /// A packet that is not complete yet.
    input: Vec<u8>,
    /// The stub data of the fragments so far.
    request: Vec<u8>,
    output: VecDeque<Vec<u8>>,
}

impl Pipe {
    pub fn in_group(self, group: String) -> Self {
        Self { group, ..self }
    }

    pub fn open(name: &str, user: Identity, peer: IpAddr) -> Result<Self> {
        let name = name.trim_start_matches(['\\', '/']);
        let interface = INTERFACES
            .iter()
            .find(|interface| text::same(interface.pipe, name));
        Ok(Self {
            name: interface.ok_or(Status::OBJECT_NAME_NOT_FOUND)?.pipe,
            user,
            peer,
            group: String::new(),
            presentation: Presentation::new(),
            input: Vec::new(),
            request: Vec::new(),
            output: VecDeque::new(),
        })
    }

    /// Part of one message, and whether more of it is left.
    pub fn read(&mut self, limit: usize) -> Result<(Vec<u8>, bool)> {
        let mut message = self.output.pop_front().ok_or(Status::PIPE_EMPTY)?;
        let is_cut = message.len() > limit;
        if is_cut {
            self.output.push_front(message.split_off(limit));
        }
        Ok((message, is_cut))
    }

    /// We offer no concurrent calls, so a client has to read one answer before it asks again.
    pub fn write(&mut self, policy: &Policy, data: &[u8]) -> Result {
        if !self.output.is_empty() {
            return Err(Status::PIPE_BUSY);
        }
        self.input.extend(data);
        while let Some(start) = self.input.first_chunk() {
            let header = Header::parse(start).filter(|_| self.output.is_empty());
            let header = header.ok_or(Status::PIPE_DISCONNECTED)?;
            if self.input.len() < header.length {
                break;
            }
            let packet: Vec<u8> = self.input.drain(..header.length).collect();
            let body = Reader::new(&packet[pdu::HEADER..]);
            self.packet(policy, header, body)
                .ok_or(Status::PIPE_DISCONNECTED)?;
        }
        Ok(())
    }

    fn packet(&mut self, policy: &Policy, header: Header, mut body: Reader) -> Option<()> {
        let whole = pdu::FIRST | pdu::LAST;
        match (header.kind, header.token_length != 0) {
            // The SMB session has authenticated the caller already.
            (pdu::BIND, true) => {
                self.output
                    .push_back(header.reply(pdu::BIND_NAK, whole, &NO_AUTHENTICATION))
            }
            (pdu::BIND | pdu::ALTER_CONTEXT, false) => {
                let (name, address) = (self.name, format!("\\PIPE\\{}", self.name));
                let find = |wanted| {
                    let mut all = INTERFACES.into_iter();
                    all.find(|one| one.pipe == name && one.syntax == wanted)
                };
                let presentation = &mut self.presentation;
                let answer = presentation.bind(header.kind, &mut body, (&address, 1), find)?;
                self.output
                    .push_back(header.reply(header.kind + 1, whole, &answer));
            }
            (pdu::REQUEST, false) => self.fragment(policy, header, body)?,
            (pdu::CANCEL | pdu::ORPHANED, _) => {}
            _ => return None,
        }
        Some(())
    }

    fn fragment(&mut self, policy: &Policy, header: Header, mut body: Reader) -> Option<()> {
        let (_, context, operation) = (body.long()?, body.short()?, body.short()?);
        if header.flags & pdu::OBJECT_UUID != 0 {
            body.bytes(16)?;
        }
        if header.flags & pdu::FIRST != 0 {
            self.request.clear();
        }
        self.request.extend(body.rest());
        if self.request.len() > MAX_REQUEST {
            return None;
        }
        if header.flags & pdu::LAST != 0 {
            let stub = std::mem::take(&mut self.request);
            self.output = match self.call(policy, context, operation, &stub) {
                Ok(stub) => header
                    .response(context, &stub, self.presentation.max_fragment())
                    .into(),
                Err(fault) => [header.fault(context, fault)].into(),
            };
        }
        Some(())
    }

    fn call(
        &self,
        policy: &Policy,
        context: u16,
        operation: u16,
        stub: &[u8],
    ) -> std::result::Result<Vec<u8>, u32> {
        let interface = self
            .presentation
            .interface(context)
            .ok_or(FAULT_INTERFACE)?;
        let method = interface
            .methods
            .iter()
            .find(|(number, _)| *number == operation);
        let (_, method) = method.ok_or(FAULT_OPERATION)?;
        let admits_guest = || interface.takes_guests && policy.is_open_to(&self.user, self.peer);
        if !self.user.is_authenticated() && !admits_guest() {
            return Err(FAULT_ACCESS_DENIED);
        }
        let caller = Caller {
            policy,
            user: &self.user,
            peer: self.peer,
            group: &self.group,
        };
        let outputs = method(&caller, &mut Reader::new(stub)).ok_or(FAULT_BAD_STUB)?;
        Ok(Ndr::encode(&outputs))
    }
}

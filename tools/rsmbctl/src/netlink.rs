// SPDX-License-Identifier: GPL-2.0

//! A netlink socket that talks to the module, or to another part of the kernel.

mod attributes;

pub use attributes::{Attributes, Builder};

use crate::uapi;
use netlink_packet_core::{
    NetlinkBuffer, NLMSG_DONE, NLMSG_ERROR, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST,
};
use netlink_sys::{
    protocols::{NETLINK_GENERIC, NETLINK_ROUTE},
    SocketAddr,
};
use nix::{errno::Errno, libc, sys::socket};
use std::{
    fmt, io,
    sync::atomic::{AtomicU32, Ordering},
};

const HEADER: usize = 16;
const GENERIC_HEADER: usize = 4;
const NLMSGERR_ATTR_MSG: u16 = 1;
/// Holds an upcall from every connection that the module admits.
const RECEIVE_BUFFER: usize = 64 << 20;
/// Holds an open with the most locks, and the tokens of two users.
const SEND_BUFFER: usize = 1 << 20;

/// An errno, with the kernel's explanation if it gave one.
#[derive(Debug)]
pub struct Error {
    pub errno: Errno,
    explanation: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        let explanation = String::new();
        Self { errno, explanation }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.errno, self.explanation.as_str()) {
            (Errno::EPERM, "") => write!(f, "permission denied; run this command as root"),
            (errno, "") => write!(f, "{}", errno.desc()),
            (errno, explanation) => write!(f, "{explanation} ({})", errno.desc()),
        }
    }
}

impl std::error::Error for Error {}

/// A message from the kernel.
pub enum Message {
    Data {
        command: u8,
        attributes: Vec<u8>,
    },
    /// The acknowledgement of a request, or the end of a dump.
    End {
        sequence: u32,
        result: Result<()>,
    },
}

impl Message {
    fn parse(message: NetlinkBuffer<&[u8]>) -> Option<Self> {
        let (&head, rest) = message.payload().split_first_chunk::<GENERIC_HEADER>()?;
        let details = match message.message_type() {
            NLMSG_DONE => rest,
            NLMSG_ERROR => rest.get(HEADER..)?,
            _ => {
                let (command, attributes) = (head[0], rest.to_vec());
                return Some(Self::Data {
                    command,
                    attributes,
                });
            }
        };
        let result = match i32::from_ne_bytes(head) {
            0.. => Ok(()),
            code => Err(Error {
                errno: Errno::from_raw(-code),
                explanation: Attributes(details).text(NLMSGERR_ATTR_MSG),
            }),
        };
        let sequence = message.sequence_number();
        Some(Self::End { sequence, result })
    }
}

/// A socket that is connected to one netlink family.
pub struct Socket {
    socket: netlink_sys::Socket,
    /// The type of its messages.
    family: u16,
    version: u8,
    sequence: AtomicU32,
}

impl Socket {
    /// Fails with ENOENT if the module is not loaded.
    pub fn open() -> Result<Self> {
        Self::open_family(uapi::FAMILY_NAME, uapi::FAMILY_VERSION)
    }

    /// Fails with ENOENT if the kernel has no such generic family.
    pub fn open_family(name: &str, version: u8) -> Result<Self> {
        let mut this = Self::connect(NETLINK_GENERIC, libc::GENL_ID_CTRL as u16, version)?;
        let name = Builder::default().text(libc::CTRL_ATTR_FAMILY_NAME as u16, name);
        let reply = this.request(libc::CTRL_CMD_GETFAMILY as u8, &name)?;
        let family = Attributes(&reply).number(libc::CTRL_ATTR_FAMILY_ID as u16);
        this.family = family.ok_or(Errno::EBADMSG)?;
        Ok(this)
    }

    /// A request to rtnetlink, of a `kind` whose header is as long as a generic one.
    pub fn route_request(
        kind: u16,
        header: [u8; GENERIC_HEADER],
        attributes: &Builder,
    ) -> Result<Vec<u8>> {
        let this = Self::connect(NETLINK_ROUTE, kind, 0)?;
        this.send_with(header, NLM_F_ACK, attributes)?;
        Ok(this.replies()?.concat())
    }

    fn connect(protocol: isize, family: u16, version: u8) -> Result<Self> {
        let mut socket = netlink_sys::Socket::new(protocol)?;
        socket.bind_auto()?;
        // A connected socket takes no messages from other processes.
        socket.connect(&SocketAddr::new(0, 0))?;
        socket.set_cap_ack(true)?;
        socket.set_ext_ack(true)?;
        Ok(Self {
            socket,
            family,
            version,
            sequence: AtomicU32::new(1),
        })
    }

    pub fn expect_upcalls(&self) -> Result<()> {
        self.socket.set_no_enobufs(true)?;
        Ok(socket::setsockopt(
            &self.socket,
            socket::sockopt::RcvBufForce,
            &RECEIVE_BUFFER,
        )?)
    }

    pub fn allow_long_requests(&self) -> Result<()> {
        let option = socket::sockopt::SndBufForce;
        Ok(socket::setsockopt(&self.socket, option, &SEND_BUFFER)?)
    }

    /// Returns the sequence number. Failures are acknowledged whatever the flags.
    pub fn send(&self, command: u8, flags: u16, attributes: &Builder) -> Result<u32> {
        self.send_with([command, self.version, 0, 0], flags, attributes)
    }

    fn send_with(
        &self,
        generic: [u8; GENERIC_HEADER],
        flags: u16,
        attributes: &Builder,
    ) -> Result<u32> {
        let attributes = attributes.encoded().ok_or(Errno::EMSGSIZE)?;
        let mut bytes = [&[0; HEADER][..], &generic, attributes].concat();
        let length = bytes.len() as u32;
        let sequence = self.sequence.fetch_add(1, Ordering::Relaxed);
        let mut header = NetlinkBuffer::new(&mut bytes);
        header.set_length(length);
        header.set_message_type(self.family);
        header.set_flags(NLM_F_REQUEST | flags);
        header.set_sequence_number(sequence);
        self.socket.send(&bytes, 0)?;
        Ok(sequence)
    }

    /// Waits for the next datagram from the kernel.
    pub fn receive(&self) -> Result<Vec<Message>> {
        let datagram = loop {
            match self.socket.recv_from_full() {
                Ok((datagram, sender)) if sender.port_number() == 0 => break datagram,
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return Err(error.into())
                }
                _ => {}
            }
        };
        let (mut rest, mut messages) = (&datagram[..], Vec::new());
        while let Ok(message) = NetlinkBuffer::new_checked(rest) {
            let length = (message.length() as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            messages.extend(Message::parse(message));
        }
        Ok(messages)
    }

    fn exchange(&self, command: u8, flags: u16, attributes: &Builder) -> Result<Vec<Vec<u8>>> {
        self.send(command, flags, attributes)?;
        self.replies()
    }

    fn replies(&self) -> Result<Vec<Vec<u8>>> {
        let mut replies = Vec::new();
        loop {
            for message in self.receive()? {
                match message {
                    Message::Data { attributes, .. } => replies.push(attributes),
                    Message::End { result, .. } => return result.map(|()| replies),
                }
            }
        }
    }

    pub fn request(&self, command: u8, attributes: &Builder) -> Result<Vec<u8>> {
        Ok(self.exchange(command, NLM_F_ACK, attributes)?.concat())
    }

    pub fn dump(&self, command: u8) -> Result<Vec<Vec<u8>>> {
        self.exchange(command, NLM_F_DUMP, &Builder::default())
    }
}

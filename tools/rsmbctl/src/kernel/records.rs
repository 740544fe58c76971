// SPDX-License-Identifier: GPL-2.0

//! What the module reports. The field names are those of the JSON output, and must not change.

use crate::{
    config::algorithms::CIPHERS,
    identity::Identity,
    netlink::Attributes,
    uapi::{self, command, counter, endpoint, server, transport_value},
};
use serde::{Serialize, Serializer};
use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

/// An entry in one of the module's lists.
pub trait Record {
    const COMMAND: u8;

    fn read(attributes: Attributes) -> Self;
}

pub type Counters = BTreeMap<String, u64>;

fn counters(attributes: Attributes, kind: u16) -> Counters {
    let pair = |nest: Attributes| (nest.text(counter::NAME), nest.count(counter::VALUE));
    attributes.nests(kind).map(pair).collect()
}

/// The name of a protocol constant. A newer module may know more than `names` does.
pub fn named(value: Option<u32>, names: &[(u32, &str)]) -> Option<String> {
    let value = value?;
    let name = names.iter().find(|(known, _)| *known == value);
    Some(name.map_or_else(|| format!("{value:#x}"), |(_, name)| name.to_string()))
}

/// An identifier. JSON has it as a string, since many parsers round numbers above 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub u64);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One end of a connection, or a listener.
#[derive(Clone, Serialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub port: u16,
    pub transport: &'static str,
}

impl Endpoint {
    pub(super) fn read(attributes: Attributes) -> Self {
        let address = attributes.address(endpoint::ADDRESS);
        Self {
            address: address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            port: attributes.count(endpoint::PORT),
            transport: match attributes.count(endpoint::TRANSPORT) {
                transport_value::RDMA => "rdma",
                _ => "tcp",
            },
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SocketAddr::new(self.address, self.port).fmt(f)
    }
}

/// The state of the whole server.
#[derive(Serialize)]
pub struct Server {
    pub version: String,
    pub running: bool,
    pub helper_pid: Option<i32>,
    pub smb_direct_built: bool,
    pub listeners: Vec<Endpoint>,
    pub counters: Counters,
}

impl Server {
    pub fn read(attributes: Attributes) -> Self {
        Self {
            version: attributes.text(server::VERSION),
            running: attributes.flag(server::RUNNING),
            helper_pid: attributes
                .number(server::HELPER_PID)
                .filter(|&pid| pid != 0),
            smb_direct_built: attributes.flag(server::SMB_DIRECT_BUILT),
            listeners: attributes
                .nests(server::LISTENER)
                .map(Endpoint::read)
                .collect(),
            counters: counters(attributes, server::COUNTER),
        }
    }
}

/// A client's connection over TCP or RDMA.
#[derive(Serialize)]
pub struct Connection {
    pub id: Id,
    pub transport: &'static str,
    pub peer: Endpoint,
    pub local: Endpoint,
    pub client_guid: Option<String>,
    pub dialect: Option<String>,
    pub signing: Option<String>,
    pub cipher: Option<String>,
    pub rdma_signing: bool,
    pub rdma_encryption: bool,
    /// The cluster group that has its local address.
    pub group: Option<String>,
    pub counters: Counters,
}

const DIALECTS: &[(u32, &str)] = &[
    (0x202, "2.0.2"),
    (0x210, "2.1"),
    (0x300, "3.0"),
    (0x302, "3.0.2"),
    (0x311, "3.1.1"),
];
const SIGNING: &[(u32, &str)] = &[(0, "HMAC-SHA256"), (1, "AES-CMAC"), (2, "AES-GMAC")];

impl Record for Connection {
    const COMMAND: u8 = command::CONNECTION_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::connection::*;
        let nonzero = |kind| attributes.number(kind).filter(|&value| value != 0);
        let peer = Endpoint::read(attributes.nest(PEER));
        Self {
            id: Id(attributes.count(ID)),
            transport: peer.transport,
            peer,
            local: Endpoint::read(attributes.nest(LOCAL)),
            client_guid: attributes.bytes(CLIENT_GUID).map(hex::encode),
            dialect: named(nonzero(DIALECT), DIALECTS),
            signing: named(attributes.number(SIGNING_ALGORITHM), SIGNING),
            cipher: named(nonzero(CIPHER), CIPHERS),
            rdma_signing: attributes.flag(RDMA_SIGNING),
            group: Some(attributes.text(uapi::connection::GROUP)).filter(|it| !it.is_empty()),
            rdma_encryption: attributes.flag(RDMA_ENCRYPTION),
            counters: counters(attributes, COUNTER),
        }
    }
}

/// A tree connect.
#[derive(Serialize)]
pub struct Tree {
    pub id: u32,
    pub share: String,
    #[serde(skip)]
    pub fingerprint: Option<u64>,
    #[serde(skip)]
    pub session: Id,
    /// In seconds.
    #[serde(skip)]
    pub age: u64,
}

impl Record for Tree {
    const COMMAND: u8 = command::TREE_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::tree::*;
        Self {
            id: attributes.count(ID),
            share: attributes.text(SHARE),
            fingerprint: attributes.number(FINGERPRINT),
            session: Id(attributes.count(SESSION)),
            age: attributes.count(AGE),
        }
    }
}

/// A user's session.
#[derive(Serialize)]
pub struct Session {
    pub id: Id,
    #[serde(flatten)]
    pub identity: Identity,
    pub signed: bool,
    pub encrypted: bool,
    /// The connections that are bound to it.
    pub channels: Vec<Id>,
    /// Empty unless it comes from [`super::Kernel::sessions_with_trees`].
    pub trees: Vec<Tree>,
    #[serde(skip)]
    pub rdma_step: u32,
    #[serde(skip)]
    pub rdma_offered: bool,
    /// The seconds since its logon, and since its client last sent anything.
    #[serde(skip)]
    pub age: u64,
    #[serde(skip)]
    pub idle: u64,
}

impl Session {
    pub fn user(&self) -> &str {
        match &self.identity {
            user if user.anonymous => "(anonymous)",
            user if user.guest => "(guest)",
            user => &user.name,
        }
    }

    pub fn connections<'a>(
        &'a self,
        all: &'a [Connection],
    ) -> impl Iterator<Item = &'a Connection> {
        all.iter()
            .filter(|connection| self.channels.contains(&connection.id))
    }
}

impl Record for Session {
    const COMMAND: u8 = command::SESSION_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::session::*;
        Self {
            id: Id(attributes.count(ID)),
            identity: Identity::read(attributes.nest(IDENTITY)),
            signed: attributes.flag(SIGNED),
            encrypted: attributes.flag(ENCRYPTED),
            channels: attributes.numbers(CONNECTION).map(Id).collect(),
            trees: Vec::new(),
            rdma_step: attributes.count(RDMA_STEP),
            rdma_offered: attributes.flag(RDMA_OFFERED),
            age: attributes.count(AGE),
            idle: attributes.count(IDLE),
        }
    }
}

/// An open file or directory.
#[derive(Serialize)]
pub struct Open {
    pub id: Id,
    /// None while a durable handle waits for its client.
    pub session: Option<Id>,
    pub share: String,
    pub path: String,
    pub access: u32,
    pub share_access: u32,
    pub oplock: Option<String>,
    pub lease: Option<String>,
    pub durable: bool,
    pub persistent: bool,
    pub locks: u32,
    /// Its storage holds up its file, so only `id`, `share`, `path` and `access` are known.
    pub stalled: bool,
}

const OPLOCK_LEASE: u32 = 0xff;
const OPLOCKS: &[(u32, &str)] = &[(1, "level2"), (8, "exclusive"), (9, "batch")];

/// The letters of the bits that are set.
pub fn letters(mask: u32, bits: [(u32, char); 3]) -> String {
    let set = bits.iter().filter(|(bit, _)| mask & bit != 0);
    set.map(|(_, letter)| letter).collect()
}

impl Record for Open {
    const COMMAND: u8 = command::OPEN_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::open::*;
        let level = attributes.count(OPLOCK_LEVEL);
        let lease = letters(
            attributes.count(LEASE_STATE),
            [(1, 'R'), (4, 'W'), (2, 'H')],
        );
        Self {
            id: Id(attributes.count(ID)),
            session: attributes.number(SESSION).map(Id),
            share: attributes.text(SHARE),
            path: attributes.text(PATH),
            access: attributes.count(ACCESS),
            share_access: attributes.count(SHARE_ACCESS),
            oplock: named(
                (level != 0 && level != OPLOCK_LEASE).then_some(level),
                OPLOCKS,
            ),
            lease: (level == OPLOCK_LEASE).then_some(lease),
            durable: attributes.flag(DURABLE),
            persistent: attributes.flag(PERSISTENT),
            locks: attributes.count(LOCKS),
            stalled: attributes.flag(STALLED),
        }
    }
}

/// The tree connects and the counters of one share.
pub struct ShareUsage {
    pub name: String,
    pub trees: u32,
    pub counters: Counters,
}

impl Record for ShareUsage {
    const COMMAND: u8 = command::SHARE_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::usage::*;
        Self {
            name: attributes.text(NAME),
            trees: attributes.count(TREES),
            counters: counters(attributes, COUNTER),
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The server's settings. A connection keeps those under which it was accepted.

mod group;

pub(crate) use group::Group;

use crate::{
    bytes::{to_vec, try_collect},
    error::Result,
};
use core::{net::IpAddr, ops::RangeInclusive};
use kernel::{prelude::*, sync::Arc, time::Delta};
use proto::{
    netlink::Attributes,
    smb2::{credits::MAX_CREDITS, negotiate::Allowed, Dialect, Guid},
    uapi::{audit, config, encryption_value, interface, override_value},
    wire::to_usize,
    Status,
};
use store::audit::{Operations, Selection};
use transport::{InterfaceSettings, Settings};

/// Windows gives up on less, and TCP's framing ends short of 16 MiB.
const IO_SIZES: RangeInclusive<u32> = 64 << 10..=8 << 20;
const MAX_NEGOTIATE_TOKEN: usize = 4096;
const DEFAULT_MAX_CONNECTIONS: u32 = 16_384;
/// What a connection can hold outside the server's budgets is about half of this.
const MEMORY_PER_CONNECTION: usize = 768 << 10;
const DEFAULT_MAX_SESSIONS: u32 = 65_536;
/// With all of its channels and a user in many groups, a session takes a good part of this.
const MEMORY_PER_SESSION: usize = 128 << 10;
const DEFAULT_MAX_OPEN_FILES: u32 = 262_144;

/// Whether to encrypt when the client does not ask for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Encryption {
    Disabled,
    Offered,
    /// If the client can.
    Desired,
    Required,
}

impl Encryption {
    pub(crate) fn parse(attributes: Attributes<'_>, kind: u16) -> Result<Self> {
        match attributes.optional(kind, Attributes::u32)? {
            Some(encryption_value::DISABLED) => Ok(Self::Disabled),
            Some(encryption_value::OFFERED) | None => Ok(Self::Offered),
            Some(encryption_value::DESIRED) => Ok(Self::Desired),
            Some(encryption_value::REQUIRED) => Ok(Self::Required),
            Some(_) => Err(Status::INVALID_PARAMETER.into()),
        }
    }

    /// Whether to encrypt for a client that is `capable` of it, or not.
    pub(crate) fn decide(self, capable: bool) -> Result<bool> {
        if self == Self::Required && !capable {
            return Err(Status::ACCESS_DENIED.into());
        }
        Ok(self >= Self::Desired && capable)
    }
}

/// Whether to sign when the client does not ask for it.
#[derive(Clone, Copy)]
pub(crate) enum Signing {
    Optional,
    /// Only 3.1.1 makes a client prove that it has the session's key, in its TREE_CONNECT. On an
    /// older dialect, whoever relays a logon could use an unsigned session.
    BelowSmb311,
    Required,
}

impl Signing {
    fn parse(attributes: Attributes<'_>) -> Self {
        if attributes.has(config::REQUIRE_SIGNING) {
            Self::Required
        } else if attributes.has(config::OPTIONAL_SIGNING) {
            Self::Optional
        } else {
            Self::BelowSmb311
        }
    }

    pub(crate) fn is_required(self, dialect: Dialect) -> bool {
        match self {
            Self::Optional => false,
            // A client would hold on to the demand when the wildcard turns into 3.1.1.
            Self::BelowSmb311 => dialect < Dialect::SMB311 && dialect != Dialect::WILDCARD,
            Self::Required => true,
        }
    }
}

/// What the audit log records of a share, or of logons.
pub(crate) struct AuditSettings {
    pub(crate) selection: Selection,
    /// It tells the helper how to write a record.
    pub(crate) label: KVec<u8>,
}

impl AuditSettings {
    /// Decodes the nest `kind`, if there is one.
    pub(crate) fn parse(outer: Attributes<'_>, kind: u16) -> Result<Option<Arc<Self>>> {
        let Some(attributes) = outer.optional(kind, Attributes::nested)? else {
            return Ok(None);
        };
        let this = Self {
            selection: Selection {
                success: Operations(attributes.u32(audit::SUCCESS)?),
                failure: Operations(attributes.u32(audit::FAILURE)?),
            },
            label: to_vec(attributes.bytes(audit::LABEL)?)?,
        };
        Ok(Some(Arc::new(this, GFP_KERNEL)?))
    }
}

fn parse_interface(bytes: &[u8]) -> Result<InterfaceSettings> {
    let attributes = Attributes::parse(bytes)?;
    let choice = |kind| match attributes.optional(kind, Attributes::u32)? {
        Some(override_value::AUTO) | None => Ok(None),
        Some(override_value::NEVER) => Ok(Some(false)),
        Some(override_value::ALWAYS) => Ok(Some(true)),
        Some(_) => Err(Status::INVALID_PARAMETER),
    };
    let speed = attributes.optional(interface::SPEED, Attributes::uint)?;
    Ok(InterfaceSettings {
        name: to_vec(attributes.c_str(interface::NAME)?.to_bytes())?,
        serve: attributes.has(interface::SERVE),
        rdma: choice(interface::RDMA)?,
        rss: choice(interface::RSS)?,
        speed: speed.filter(|&speed| speed != 0),
    })
}

/// The settings that the helper has sent, apart from those of the shares.
pub(crate) struct Config {
    pub(crate) server_guid: Guid,
    pub(crate) negotiate_token: KVec<u8>,
    pub(crate) network: Arc<Settings>,
    pub(crate) min_dialect: Dialect,
    pub(crate) max_dialect: Dialect,
    pub(crate) signing: Signing,
    pub(crate) encryption: Encryption,
    /// It has no cipher if encryption is disabled.
    pub(crate) algorithms: Allowed,
    pub(crate) max_read: usize,
    pub(crate) max_write: usize,
    pub(crate) max_transact: usize,
    pub(crate) max_credits: u16,
    pub(crate) multichannel: bool,
    pub(crate) leases: bool,
    pub(crate) durable_handles: bool,
    pub(crate) persistent_handles: bool,
    pub(crate) dfs: bool,
    pub(crate) max_connections: usize,
    pub(crate) max_address_connections: usize,
    pub(crate) max_sessions: usize,
    /// For each session.
    pub(crate) max_open_files: usize,
    pub(crate) dead_time: Option<Delta>,
    pub(crate) upcall_timeout: Delta,
    pub(crate) fs_capabilities: u32,
    /// For logons.
    pub(crate) audit: Option<Arc<AuditSettings>>,
    /// All cluster groups, whether this node holds them or not.
    pub(crate) groups: KVec<Arc<Group>>,
}

/// One for each `bytes` of the machine's memory, up to `most`.
fn affordable(bytes: usize, most: u32) -> u32 {
    let count = kapi::system::total_memory().checked_div(bytes);
    count
        .and_then(|it| it.try_into().ok())
        .unwrap_or(most)
        .min(most)
}

impl Config {
    /// The group that has this local address.
    pub(crate) fn group_at(&self, address: IpAddr) -> Option<&Arc<Group>> {
        let address = address.to_canonical();
        self.groups
            .iter()
            .find(|it| it.addresses.contains(&address))
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let attributes = Attributes::parse(bytes)?;
        let number = |kind, default: u32| -> Result<u32> {
            let value = attributes.optional(kind, Attributes::u32)?;
            Ok(value.filter(|&value| value != 0).unwrap_or(default))
        };
        let count = |kind, default| number(kind, default).map(to_usize);
        let size = |kind| {
            let size = number(kind, *IO_SIZES.end());
            size.map(|size| to_usize(size.clamp(*IO_SIZES.start(), *IO_SIZES.end())))
        };
        let seconds = |kind, default| number(kind, default).map(|it| Delta::from_secs(it.into()));
        let dialect = |kind, default| -> Result<Dialect> {
            Ok(attributes
                .optional(kind, Attributes::u16)?
                .map_or(default, Dialect))
        };
        let credits = u16::try_from(number(config::MAX_CREDITS, u32::MAX)?);
        let encryption = Encryption::parse(attributes, config::ENCRYPTION)?;
        let mask = |kind| {
            attributes
                .optional(kind, Attributes::u32)
                .map(|it| it.unwrap_or(u32::MAX))
        };
        let algorithms = Allowed {
            compression: attributes.has(config::COMPRESSION),
            multichannel: attributes.has(config::MULTICHANNEL),
            signing: mask(config::SIGNING_ALGORITHMS)?,
            ciphers: match encryption {
                Encryption::Disabled => 0,
                _ => mask(config::CIPHERS)?,
            },
        };
        let network = Settings {
            tcp_port: attributes
                .optional(config::TCP_PORT, Attributes::u16)?
                .unwrap_or(445),
            smb_direct: attributes.has(config::SMB_DIRECT),
            max_placement: size(config::MAX_RDMA_IO)?,
            max_request_data: size(config::MAX_WRITE)?.max(size(config::MAX_TRANSACT)?),
            listed_interfaces_only: attributes.has(config::LISTED_INTERFACES_ONLY),
            interfaces: try_collect(attributes.all(config::INTERFACE).map(parse_interface))?,
        };
        let this = Self {
            server_guid: attributes.array(config::SERVER_GUID)?,
            negotiate_token: to_vec(attributes.bytes(config::NEGOTIATE_TOKEN).unwrap_or(&[]))?,
            network: Arc::new(network, GFP_KERNEL)?,
            min_dialect: dialect(config::MIN_DIALECT, Dialect::SMB202)?,
            max_dialect: dialect(config::MAX_DIALECT, Dialect::SMB311)?,
            signing: Signing::parse(attributes),
            encryption,
            algorithms,
            max_read: size(config::MAX_READ)?,
            max_write: size(config::MAX_WRITE)?,
            max_transact: size(config::MAX_TRANSACT)?,
            max_credits: credits.unwrap_or(MAX_CREDITS).min(MAX_CREDITS),
            multichannel: attributes.has(config::MULTICHANNEL),
            leases: attributes.has(config::LEASES),
            durable_handles: attributes.has(config::DURABLE_HANDLES),
            persistent_handles: attributes.has(config::PERSISTENT_HANDLES),
            dfs: attributes.has(config::DFS),
            max_connections: count(
                config::MAX_CONNECTIONS,
                affordable(MEMORY_PER_CONNECTION, DEFAULT_MAX_CONNECTIONS),
            )?,
            max_address_connections: count(config::MAX_ADDRESS_CONNECTIONS, u32::MAX)?,
            max_sessions: count(
                config::MAX_SESSIONS,
                affordable(MEMORY_PER_SESSION, DEFAULT_MAX_SESSIONS),
            )?,
            max_open_files: count(config::MAX_OPEN_FILES, DEFAULT_MAX_OPEN_FILES)?,
            dead_time: Some(seconds(config::DEAD_TIME, 0)?).filter(|time| !time.is_zero()),
            upcall_timeout: seconds(config::UPCALL_TIMEOUT, 30)?,
            fs_capabilities: number(config::FS_CAPABILITIES, 0)?,
            audit: AuditSettings::parse(attributes, config::AUDIT)?,
            groups: try_collect(attributes.all(config::GROUP).map(Group::parse))?,
        };
        let valid = this.network.tcp_port != 0
            && this.min_dialect.is_known()
            && this.max_dialect.is_known()
            && this.min_dialect <= this.max_dialect
            && this.negotiate_token.len() <= MAX_NEGOTIATE_TOKEN;
        valid
            .then_some(this)
            .ok_or(Status::INVALID_PARAMETER.into())
    }
}

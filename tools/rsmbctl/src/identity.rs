// SPDX-License-Identifier: GPL-2.0

//! Who a session is, to Unix and to Windows.

use crate::{
    netlink::{Attributes, Builder},
    sid::{self, Sid},
    uapi::identity::*,
};
use serde::{Serialize, Serializer};

/// A user's names, Unix ids and SIDs.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Identity {
    /// The name of the Unix account, never the client's spelling of it.
    #[serde(rename = "user")]
    pub name: String,
    pub domain: String,
    /// The Kerberos principal that logged on; empty for a local account.
    #[serde(serialize_with = "null_if_empty")]
    pub principal: String,
    /// `DOMAIN\name`, if winbind vouched for the logon.
    #[serde(serialize_with = "null_if_empty")]
    pub account: String,
    /// What an NTLM client calls its machine. Nothing proves it.
    #[serde(skip)]
    pub workstation: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The user's, the primary group's, then all others.
    pub sids: Vec<Sid>,
    pub guest: bool,
    pub anonymous: bool,
}

fn null_if_empty<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    (!text.is_empty()).then_some(text).serialize(serializer)
}

impl Identity {
    pub fn is_authenticated(&self) -> bool {
        !self.guest && !self.anonymous
    }

    /// Whether its SIDs are those that the domain gave at the logon.
    pub fn has_domain_token(&self) -> bool {
        !self.account.is_empty() && !self.sids.contains(&sid::LOCAL_ACCOUNT)
    }

    /// Whether it is a domain's user whose groups there are not known: one on a standalone server,
    /// or one whom `username map` has made a local user.
    pub fn has_unread_groups(&self) -> bool {
        let is_of_a_domain = !self.principal.is_empty() || !self.account.is_empty();
        is_of_a_domain && !self.has_domain_token()
    }

    /// The name without a domain.
    pub fn short_name(&self) -> String {
        match self.account.split_once('\\') {
            Some((_, name)) if self.has_domain_token() => name.to_lowercase(),
            _ => self.name.clone(),
        }
    }

    pub fn read(attributes: Attributes) -> Self {
        let groups = attributes.bytes(GROUPS).unwrap_or_default().chunks_exact(4);
        Self {
            name: attributes.text(NAME),
            domain: attributes.text(DOMAIN),
            principal: attributes.text(PRINCIPAL),
            account: attributes.text(ACCOUNT),
            workstation: attributes.text(WORKSTATION),
            uid: attributes.count(UID),
            gid: attributes.count(GID),
            groups: groups
                .map(|id| u32::from_ne_bytes([id[0], id[1], id[2], id[3]]))
                .collect(),
            sids: attributes.all(SID).filter_map(sid::from_bytes).collect(),
            guest: attributes.flag(GUEST),
            anonymous: attributes.flag(ANONYMOUS),
        }
    }

    pub fn encode(&self) -> Builder {
        let groups: Vec<u8> = self.groups.iter().flat_map(|id| id.to_ne_bytes()).collect();
        Builder::default()
            .text(NAME, &self.name)
            .text(DOMAIN, &self.domain)
            .text(PRINCIPAL, &self.principal)
            .text(ACCOUNT, &self.account)
            .text(WORKSTATION, &self.workstation)
            .u32(UID, self.uid)
            .u32(GID, self.gid)
            .bytes(GROUPS, &groups)
            .each(&self.sids, |nest, sid| nest.bytes(SID, &sid::to_bytes(sid)))
            .flag(GUEST, self.guest)
            .flag(ANONYMOUS, self.anonymous)
    }
}

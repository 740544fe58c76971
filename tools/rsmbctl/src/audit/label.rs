// SPDX-License-Identifier: GPL-2.0

//! What the module is told to record, and the label that it hands back with each record.

use crate::{
    config::{
        audit::{Facility, Priority},
        Config, Share,
    },
    netlink::Builder,
    uapi::{audit, audit_operation_value::LOGON},
};
use serde::{Deserialize, Serialize};

/// How a record is written. It travels with the record, whose share a reload may have removed.
#[derive(Serialize, Deserialize)]
pub struct Label {
    /// Empty for a logon.
    pub share: String,
    pub server: String,
    pub prefix: String,
    pub facility: Facility,
    pub priority: Priority,
    pub uses_syslog: bool,
}

impl Label {
    pub fn new(config: &Config, name: &str, share: &Share) -> Self {
        Self {
            share: name.into(),
            server: config.global.netbios_name.clone(),
            prefix: share.audit_prefix.clone(),
            facility: share.audit_facility,
            priority: share.audit_priority,
            uses_syslog: share.audit_syslog,
        }
    }

    /// A label that another program gave the module stands for the defaults.
    pub fn read(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_else(|_| {
            let defaults = Share::build(|_| None);
            Self {
                share: String::new(),
                server: String::new(),
                prefix: defaults.audit_prefix,
                facility: defaults.audit_facility,
                priority: defaults.audit_priority,
                uses_syslog: defaults.audit_syslog,
            }
        })
    }

    fn encode(&self, (success, failure): (u32, u32)) -> Builder {
        Builder::default()
            .u32(audit::SUCCESS, success)
            .u32(audit::FAILURE, failure)
            .bytes(audit::LABEL, &serde_json::to_vec(self).unwrap_or_default())
    }
}

/// Those of `operations` that `share` records on success and on failure, if any.
fn selection(share: &Share, operations: u32) -> Option<(u32, u32)> {
    let [success, failure] =
        [&share.audit_success, &share.audit_failure].map(|it| it.bits() & operations);
    (share.vfs_objects.has("full_audit") && success | failure != 0).then_some((success, failure))
}

pub fn is_in_use(config: &Config) -> bool {
    config
        .shares
        .iter()
        .any(|(_, share)| selection(share, u32::MAX).is_some())
}

/// The module's settings for the share `name`, if it is audited.
pub fn of_share(config: &Config, name: &str, share: &Share) -> Option<Builder> {
    selection(share, !LOGON).map(|selected| Label::new(config, name, share).encode(selected))
}

/// A logon belongs to no share. It is recorded if any selects it, in the way of the first that does.
pub fn of_logons(config: &Config) -> Option<Builder> {
    let shares = config.shares.iter();
    let mut selecting = shares.filter_map(|(_, share)| Some((share, selection(share, LOGON)?)));
    let (first, selected) = selecting.next()?;
    let selected = selecting.fold(selected, |all, (_, one)| (all.0 | one.0, all.1 | one.1));
    Some(Label::new(config, "", first).encode(selected))
}

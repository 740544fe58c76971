// SPDX-License-Identifier: GPL-2.0

//! From a Kerberos ticket to a Unix user.

use super::{Logon, Refusal};
use crate::{
    config::MapToGuest,
    gssapi,
    policy::{Policy, Unmapped},
    status::Status,
};

pub fn log_on(policy: &Policy, token: &[u8]) -> Result<Logon, Refusal> {
    let global = &policy.config.global;
    let ticket = gssapi::accept(global, token).map_err(|error| {
        let status = if error.blames_client {
            Status::LOGON_FAILURE
        } else {
            Status::NO_LOGON_SERVERS
        };
        Refusal::with(status, &format!("Kerberos: {}", error.message))
    })?;
    let principal = &ticket.principal;
    let refused = |reason: &str| Refusal::new(principal, reason);
    let identity = match policy.domain_user(principal, &ticket.local_name) {
        Ok(identity) if policy.is_barred(&identity.name) => Err(Refusal::barred(principal)),
        Ok(identity) => Ok(identity),
        Err(Unmapped::Unknown | Unmapped::Local(_))
            if global.map_to_guest == MapToGuest::BadUid =>
        {
            policy.guest().ok_or_else(|| refused("no Unix account"))
        }
        Err(Unmapped::Unknown) => Err(refused("no Unix account")),
        Err(Unmapped::Local(name)) => Err(refused(&format!(
            "{name} is a local user; if they are one person, say so in \"username map\""
        ))),
        Err(Unmapped::BelowMinimumUid) => Err(refused("the uid is below \"min domain uid\"")),
        Err(Unmapped::Undecided(cause)) => Err(Refusal {
            status: Status::NO_LOGON_SERVERS,
            ..refused(&format!("cannot look up the local users: {cause}"))
        }),
    };
    Ok(Logon {
        identity: identity?,
        key: ticket.key,
        token: ticket.reply,
        lifetime: Some(ticket.lifetime.max(1)),
        instead_of: None,
    })
}

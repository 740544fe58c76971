// SPDX-License-Identifier: GPL-2.0

//! From a Kerberos ticket to a Unix user.

use super::{member, Logon, Refusal};
use crate::{gssapi, policy::Policy, status::Status};

pub fn refusal(error: gssapi::Error) -> Refusal {
    let status = if error.blames_client {
        Status::LOGON_FAILURE
    } else {
        Status::NO_LOGON_SERVERS
    };
    Refusal::with(status, &format!("Kerberos: {}", error.message))
}

pub fn log_on(policy: &Policy, token: &[u8]) -> Result<Logon, Refusal> {
    let ticket = gssapi::accept(&policy.config.global, token);
    admit(policy, ticket.map_err(refusal)?)
}

pub fn admit(policy: &Policy, ticket: gssapi::Ticket) -> Result<Logon, Refusal> {
    let principal = &ticket.principal;
    let identity = match policy.winbind() {
        Some(winbind) => member::read_pac(policy, winbind, principal, &ticket.pac),
        None => {
            let identity = policy.domain_user(principal, &ticket.local_name);
            member::admit(policy, principal, identity)
        }
    };
    Ok(Logon {
        identity: identity?,
        key: ticket.key,
        token: ticket.reply,
        lifetime: Some(ticket.lifetime.max(1)),
        instead_of: None,
        ntlm: None,
    })
}

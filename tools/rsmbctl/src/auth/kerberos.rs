// SPDX-License-Identifier: GPL-2.0

//! From a Kerberos ticket to a Unix user.

use super::{Logon, Refusal};
use crate::{config::MapToGuest, gssapi, identity::Identity, site::Site, status::Status};
use nix::unistd::User;

pub fn log_on(site: &Site, token: &[u8]) -> Result<Logon, Refusal> {
    let global = &site.config.global;
    let ticket = gssapi::accept(global, token).map_err(|error| {
        let status = if error.blames_client {
            Status::LOGON_FAILURE
        } else {
            Status::NO_LOGON_SERVERS
        };
        Refusal::with(status, &format!("Kerberos: {}", error.message))
    })?;
    let principal = &ticket.principal;
    // The spelling must be exact: to an MIT KDC, Alice and alice are two people.
    let names = [&ticket.local_name, principal]
        .into_iter()
        .filter(|name| !name.is_empty());
    let identity = match names.filter_map(|name| User::from_name(name).ok()?).next() {
        Some(user) if user.uid.as_raw() < global.min_domain_uid.0 => {
            return Err(Refusal::new(
                principal,
                "the uid is below \"min domain uid\"",
            ));
        }
        Some(user) if site.is_barred(&user.name) => return Err(Refusal::barred(principal)),
        Some(user) => site.user(&user.name).map(|identity| {
            let realm = principal.rsplit_once('@').map_or("", |(_, realm)| realm);
            Identity {
                domain: realm.into(),
                ..identity
            }
        }),
        None => site
            .guest()
            .filter(|_| global.map_to_guest == MapToGuest::BadUid),
    };
    Ok(Logon {
        identity: identity.ok_or_else(|| Refusal::new(principal, "no Unix account"))?,
        key: ticket.key,
        token: ticket.reply,
        lifetime: Some(ticket.lifetime.max(1)),
        instead_of: None,
    })
}

// SPDX-License-Identifier: GPL-2.0

//! Logons that a member leaves to its domain.

use super::{as_guest, ntlm, Logon, Refusal};
use crate::{
    config::MapToGuest,
    identity::Identity,
    policy::{Policy, Unmapped},
    status::Status,
    text,
    winbind::{Error, Winbind},
};

const NO_SUCH_USER: Status = Status(0xc000_0064);
const WRONG_PASSWORD: Status = Status(0xc000_006a);
const TRUST_FAILURE: Status = Status(0xc000_018d);
/// What a controller says when it does not take this machine's own account.
const DISTRUST: [Status; 5] = [
    TRUST_FAILURE,
    Status::ACCESS_DENIED,
    Status(0xc000_00da), // CANT_ACCESS_DOMAIN_INFO
    Status(0xc000_018b), // NO_TRUST_SAM_ACCOUNT
    Status(0xc000_0388), // DOWNGRADE_DETECTED
];
/// The domain's verdicts that a client is told as they are.
const VERDICTS: [(u32, &str); 11] = [
    (0xc000_006d, "refused by the domain"),
    (0xc000_006e, "account restricted"),
    (0xc000_006f, "outside the logon hours"),
    (0xc000_0070, "not from this workstation"),
    (0xc000_0071, "password expired"),
    (0xc000_0072, "account disabled"),
    (0xc000_0193, "account expired"),
    (0xc000_0224, "password must be changed"),
    (0xc000_0234, "account locked out"),
    (0xc000_0413, "the user's domain may not log on here"),
    (0xc000_0418, "the domain has blocked NTLM"),
];
/// MS-PAC 2.4
const LOGON_INFORMATION: [u8; 4] = 1u32.to_le_bytes();

/// Who may check the password of an NTLM logon to a member.
#[derive(Debug, PartialEq)]
pub enum Authority {
    Local,
    Domain,
    /// Clients outside the domain send their own workgroup, which looks like a trusted domain.
    LocalFirst,
}

pub fn authority(policy: &Policy, user: &str, domain: &str) -> Authority {
    let global = &policy.config.global;
    let is = |name: &str| text::same(domain, name);
    let may_be_in_a_domain = match domain {
        "" => global.default_domain,
        _ => global.trusted_domains,
    };
    if is(&global.workgroup) || is(&global.realm) || user.contains('@') {
        Authority::Domain
    } else if is(policy.name()) || is(".") || !may_be_in_a_domain {
        Authority::Local
    } else {
        Authority::LocalFirst
    }
}

fn refusal(user: &str, error: Error) -> Refusal {
    let (status, reason) = match error {
        Error::Refused(NO_SUCH_USER) => (Status::LOGON_FAILURE, "no such user".into()),
        Error::Refused(WRONG_PASSWORD) => (Status::LOGON_FAILURE, "wrong password".into()),
        Error::Refused(status) if DISTRUST.contains(&status) => (
            TRUST_FAILURE,
            "the domain does not trust this machine; see `rsmbctl domain status`".into(),
        ),
        Error::Refused(status) => match VERDICTS.iter().find(|it| it.0 == status.0) {
            Some((_, reason)) => (status, reason.to_string()),
            None => (
                Status::NO_LOGON_SERVERS,
                format!(
                    "no domain controller gave a verdict ({:#010x}); see `rsmbctl domain status`",
                    status.0
                ),
            ),
        },
        _ => (Status::NO_LOGON_SERVERS, error.to_string()),
    };
    Refusal {
        status,
        is_guess: ![TRUST_FAILURE, Status::NO_LOGON_SERVERS].contains(&status),
        ..Refusal::new(user, reason)
    }
}

/// The end of each logon of a domain's user, on a standalone server too.
pub fn admit(
    policy: &Policy,
    user: &str,
    identity: Result<Identity, Unmapped>,
) -> Result<Identity, Refusal> {
    let takes_as_guest = policy.config.global.map_to_guest == MapToGuest::BadUid;
    match identity {
        Ok(identity) if policy.bars(&identity) => Err(Refusal::barred(user)),
        Ok(identity) => Ok(identity),
        Err(Unmapped::Unknown | Unmapped::Local(_) | Unmapped::OutOfRange) if takes_as_guest => {
            policy.guest().ok_or(Refusal::new(user, "no Unix account"))
        }
        Err(error @ Unmapped::Undecided(_)) => Err(Refusal {
            status: Status::NO_LOGON_SERVERS,
            is_guess: false,
            ..Refusal::new(user, error.to_string())
        }),
        Err(error) => Err(Refusal::new(user, error.to_string())),
    }
}

/// Passes an NTLM logon through to the domain (MS-APDS 3.1.5.2).
pub fn check_ntlm(
    policy: &Policy,
    winbind: Winbind,
    response: &ntlm::Response,
) -> Result<(Logon, Option<ntlm::Keys>), Refusal> {
    let user = match response.domain.as_str() {
        "" => response.user.clone(),
        domain => format!("{domain}\\{}", response.user),
    };
    if !response.is_version_2() {
        return Err(Refusal::new(&user, "no NTLMv2 response"));
    }
    let names = [&*response.user, &response.domain, &response.workstation];
    let (challenge, proof) = response.proof();
    let verdict = match winbind.check_ntlm(names, challenge, proof) {
        Ok(logon) if logon.is_guest => Err(Error::Refused(NO_SUCH_USER)),
        verdict => verdict,
    };
    let logon = match (verdict, policy.config.global.map_to_guest) {
        (Ok(logon), _) => logon,
        (Err(Error::Refused(NO_SUCH_USER)), mapping) if mapping != MapToGuest::Never => {
            return as_guest(policy, &user, None);
        }
        (Err(Error::Refused(WRONG_PASSWORD)), MapToGuest::BadPassword) => {
            return as_guest(policy, &user, Some(user.clone()));
        }
        (Err(error), _) => return Err(refusal(&user, error)),
    };
    // Anybody could sign with a key of zeros.
    let keys = response.keys(logon.key).filter(|_| logon.key != [0; 16]);
    let keys = keys.ok_or_else(|| Refusal::new(&user, "bad MIC, or no session key"))?;
    let identity = admit(policy, &user, policy.member_user(winbind, &logon))?;
    Ok((Logon::new(identity, keys.session), Some(keys)))
}

fn has_logon_information(pac: &[u8]) -> bool {
    let count = pac.first_chunk().map_or(0, |it| u32::from_le_bytes(*it));
    let buffers = pac.get(8..).unwrap_or_default().chunks_exact(16);
    (buffers.take(count as usize)).any(|buffer| buffer.starts_with(&LOGON_INFORMATION))
}

/// The user whom a verified PAC describes. A name alone proves too little, since whoever may
/// create a machine account can choose one.
pub fn read_pac(
    policy: &Policy,
    winbind: Winbind,
    principal: &str,
    pac: &[u8],
) -> Result<Identity, Refusal> {
    if !has_logon_information(pac) {
        return Err(Refusal::new(principal, "the ticket has no PAC"));
    }
    let logon = winbind.read_pac(pac).map_err(|it| refusal(principal, it))?;
    let identity = policy.member_user(winbind, &logon).map(|it| Identity {
        principal: principal.into(),
        ..it
    });
    admit(policy, principal, identity)
}

#[cfg(test)]
mod tests {
    use super::{Authority::*, *};
    use crate::testing::policy;

    #[test]
    fn only_names_outside_the_domain_can_be_local_accounts() {
        let member = "security = ads\nworkgroup = FIRM\nrealm = FIRM.TEST\nkerberos support = no";
        for (user, domain, expected) in [
            ("bin", "firm", [Domain, Domain]),
            ("bin", "firm.test", [Domain, Domain]),
            ("bin@firm.test", "", [Domain, Domain]),
            ("bin", "lab", [Local, Local]),
            ("bin", "", [Local, LocalFirst]),
            ("bin", "WORKGROUP", [LocalFirst, LocalFirst]),
        ] {
            let found = ["no", "yes"].map(|it| {
                let policy = policy(&format!("{member}\nwinbind use default domain = {it}"));
                authority(&policy, user, domain)
            });
            assert_eq!(found, expected, "{domain}\\{user}");
        }
        let closed = policy(&format!("{member}\nallow trusted domains = no"));
        assert_eq!(authority(&closed, "ann", "OTHER"), Local);
    }

    #[test]
    fn a_pac_counts_only_with_logon_information() {
        let pac = |count: u8, kinds: [u8; 2]| {
            let mut bytes = vec![0; 40];
            (bytes[0], bytes[8], bytes[24]) = (count, kinds[0], kinds[1]);
            has_logon_information(&bytes)
        };
        assert!(pac(2, [10, 1]) && !pac(1, [10, 1]) && !pac(9, [10, 6]));
        assert!(!has_logon_information(&[]));
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The client's side of a logon: NTLMv2 in SPNEGO.

use super::{
    ntlm::client,
    spnego::{self, NegTokenResp, State},
};
use crate::accounts::{nt_hash, NtHash};

/// A user's name and the hash of their password. It has no way to be printed.
pub struct Credentials {
    domain: String,
    user: String,
    hash: NtHash,
}

impl Credentials {
    /// `name` may start with a domain and a backslash.
    pub fn new(name: &str, password: &str) -> Self {
        let (domain, user) = name.split_once('\\').unwrap_or(("", name));
        Self {
            domain: domain.into(),
            user: user.into(),
            hash: nt_hash(password),
        }
    }

    pub fn first_token(&self) -> Vec<u8> {
        spnego::proposal(spnego::NTLM, &client::negotiate())
    }

    /// The last token and the session key, unless the server's token is malformed.
    pub fn answer(&self, token: &[u8], nonce: [u8; 8]) -> Option<(Vec<u8>, [u8; 16])> {
        let (challenge, name) = (
            NegTokenResp::parse(token)?.token,
            (&*self.domain, &*self.user),
        );
        let (answer, key) = client::authenticate(&challenge, name, &self.hash, nonce)?;
        Some((spnego::reply(State::Incomplete, None, &answer, &[]), key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        auth::{step, Step},
        testing::policy,
    };

    /// Whether the helper accepts the logon, and with the client's key.
    fn logs_on(name: &str, password: &str) -> bool {
        let (policy, credentials) = (policy(""), Credentials::new(name, password));
        let Ok(Step::Continue(begun, challenge)) = step(&policy, None, &credentials.first_token())
        else {
            panic!("no challenge");
        };
        for end in 0..challenge.len() {
            assert!(credentials.answer(&challenge[..end], [7; 8]).is_none());
        }
        let (answer, key) = credentials.answer(&challenge, [7; 8]).unwrap();
        matches!(step(&policy, Some(begun), &answer), Ok(Step::Done(logon)) if logon.key == key)
    }

    #[test]
    fn the_helper_accepts_the_right_password_only() {
        assert!(logs_on("daemon", "Password"));
        assert!(logs_on("LAB\\daemon", "Password"));
        assert!(!logs_on("daemon", "password"));
    }
}

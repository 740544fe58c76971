// SPDX-License-Identifier: GPL-2.0

//! The client's side of NTLMv2 (MS-NLMP 3.1.5.1).
//!
//! It sends no MIC, since SMB 3.1.1 protects the whole exchange with its own hash.

use super::*;

const FLAGS: u32 = UNICODE | REQUEST_TARGET | NTLM | ALWAYS_SIGN | EXTENDED_SECURITY | BITS_128;
const AUTHENTICATE_HEADER: usize = 64;
/// Keeps the answer within the 16-bit lengths of NTLM and SMB.
const MAX_TARGET_INFO: usize = 8192;

pub fn negotiate() -> Vec<u8> {
    let (kind, flags) = (NEGOTIATE.to_le_bytes(), FLAGS.to_le_bytes());
    [SIGNATURE, &kind, &flags, &[0; 16]].concat()
}

/// The answer to `challenge`, and the session key (MS-NLMP 3.3.2).
pub fn authenticate(
    challenge: &[u8],
    (domain, user): (&str, &str),
    hash: &NtHash,
    nonce: [u8; 8],
) -> Option<(Vec<u8>, Key)> {
    if !is_message(challenge) || u32_at(challenge, 8)? != CHALLENGE {
        return None;
    }
    let info = field(challenge, 40).filter(|info| info.len() <= MAX_TARGET_INFO)?;
    let versions = [1, 1, 0, 0, 0, 0, 0, 0];
    let blob = [&versions[..], &timestamp(), &nonce, &[0; 4], info, &[0; 4]].concat();
    let salt = text::to_utf16(&(text::upper(user) + domain));
    let key = digest(hmac(hash, &[&salt]));
    let proof = digest(hmac(&key, &[challenge.get(SERVER_CHALLENGE)?, &blob]));

    let (lm, nt) = (vec![0; 24], [&proof[..], &blob].concat());
    let [domain, user, workstation] = [domain, user, ""].map(text::to_utf16);
    let (mut message, mut payload) = ([SIGNATURE, &AUTHENTICATE.to_le_bytes()].concat(), vec![]);
    for part in [lm, nt, domain, user, workstation, Vec::new()] {
        message.extend(descriptor(part.len(), AUTHENTICATE_HEADER + payload.len()));
        payload.extend(part);
    }
    message.extend(FLAGS.to_le_bytes());
    message.extend(payload);
    Some((message, digest(hmac(&key, &[&proof]))))
}

// SPDX-License-Identifier: GPL-2.0

//! Tokens for the tests and the fuzz targets.

pub const NEGOTIATE: &[u8] = b"NTLMSSP\0\x01\0\0\0\x33\x82\x8a\xe2";

/// MS-NLMP 4.2.4.3: Domain\User with the password "Password".
pub fn authenticate() -> Vec<u8> {
    let text = "4e544c4d5353500003000000180018006c00000054005400840000000c000c00\
                480000000800080054000000100010005c00000010001000d8000000358288e2\
                0501280a0000000f44006f006d00610069006e00550073006500720043004f00\
                4d005000550054004500520086c35097ac9cec102554764a57cccc19aaaaaaaa\
                aaaaaaaa68cd0ab851e51c96aabc927bebef6a1c010100000000000000000000\
                00000000aaaaaaaaaaaaaaaa0000000002000c0044006f006d00610069006e00\
                01000c005300650072007600650072000000000000000000c5dad2544fc97990\
                94ce1ce90bc9d03e";
    hex::decode(text).unwrap()
}

/// The tokens of each way through a logon.
#[cfg(feature = "fuzz")]
pub fn conversations() -> [Vec<Vec<u8>>; 2] {
    use super::spnego::{self, State};
    let wrap = |token: &[u8]| spnego::reply(State::Incomplete, None, token, &[0; 16]);
    let offer = spnego::neg_token_init2(&[spnego::KERBEROS[0], spnego::NTLM]);
    [
        vec![NEGOTIATE.into(), authenticate()],
        vec![offer, wrap(NEGOTIATE), wrap(&authenticate())],
    ]
}

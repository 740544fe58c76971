// SPDX-License-Identifier: GPL-2.0

//! Signing and sealing the packets of a connection, with extended session security (MS-NLMP 3.4).

use super::*;

pub const SIGNATURE_SIZE: usize = 16;
const SIGNATURE_VERSION: [u8; 4] = [1, 0, 0, 0];

/// The state of the packets that go one way.
struct Direction {
    signing_key: Key,
    cipher: Rc4<U16>,
    sequence: u32,
}

impl Direction {
    fn new(key: &Key, name: &str, sequence: u32) -> Self {
        Self {
            signing_key: subkey(key, name, "signing"),
            cipher: Rc4::new(&subkey(key, name, "sealing").into()),
            sequence,
        }
    }

    /// The next packet's number, and its checksum.
    fn next(&mut self, packet: &[u8]) -> Option<([u8; 4], Hmac<Md5>)> {
        let number = self.sequence.to_le_bytes();
        self.sequence = self.sequence.checked_add(1)?;
        Some((number, hmac(&self.signing_key, &[&number, packet])))
    }
}

/// One end of a connection that NTLM protects.
pub struct Session {
    sending: Box<Direction>,
    receiving: Box<Direction>,
    hides_checksums: bool,
}

impl Keys {
    /// The server's end, unless the client has asked for weak protection or none. SPNEGO's
    /// signature of its list takes the first number, but not the cipher's start (MS-SPNG 3.3.5.1).
    pub fn session(&self, is_list_signed: bool) -> Option<Session> {
        let direction = |name| Box::new(Direction::new(&self.session, name, is_list_signed.into()));
        (self.can_sign() && self.flags & BITS_128 != 0).then(|| Session {
            sending: direction("server-to-client"),
            receiving: direction("client-to-server"),
            hides_checksums: self.flags & KEY_EXCHANGE != 0,
        })
    }
}

impl Session {
    /// The server's and the client's end.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn pair(session: Key) -> [Self; 2] {
        let keys = Keys {
            session,
            flags: IF_ASKED,
            has_mic: false,
        };
        let [server, mut client] = [(); 2].map(|()| keys.session(false).unwrap());
        std::mem::swap(&mut client.sending, &mut client.receiving);
        [server, client]
    }

    /// Returns the signature of `packet`, and encrypts its part `secret`.
    pub fn protect(&mut self, packet: &mut [u8], secret: Range<usize>) -> Option<Vec<u8>> {
        let (number, checksum) = self.sending.next(packet)?;
        let checksum = &mut digest(checksum)[..8];
        self.sending.cipher.apply_keystream(&mut packet[secret]);
        if self.hides_checksums {
            self.sending.cipher.apply_keystream(checksum);
        }
        Some([&SIGNATURE_VERSION[..], checksum, &number].concat())
    }

    /// Decrypts the part `secret` of `packet`; None if the signature is wrong.
    pub fn open(&mut self, packet: &mut [u8], secret: Range<usize>, token: &[u8]) -> Option<()> {
        let mut signature = <[u8; SIGNATURE_SIZE]>::try_from(token).ok()?;
        self.receiving.cipher.apply_keystream(&mut packet[secret]);
        if self.hides_checksums {
            self.receiving.cipher.apply_keystream(&mut signature[4..12]);
        }
        let (number, checksum) = self.receiving.next(packet)?;
        checksum.verify_truncated_left(&signature[4..12]).ok()?;
        (signature[..4] == SIGNATURE_VERSION && signature[12..] == number).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// MS-NLMP 4.2.4.4
    #[test]
    fn seals_the_example_of_the_specification() {
        let [mut server, mut client] = Session::pair([0x55; 16]);
        let mut message = text::to_utf16("Plaintext");
        let signature = client.protect(&mut message, 0..18).unwrap();
        assert_eq!(
            hex::encode(&message),
            "54e50165bf1936dc996020c1811b0f06fb5f"
        );
        assert_eq!(hex::encode(&signature), "010000007fb38ec5c55d497600000000");

        let mut replayed = message.clone();
        assert!(server.open(&mut message, 0..18, &signature).is_some());
        assert_eq!(text::from_utf16(&message), "Plaintext");
        assert!(server.open(&mut replayed, 0..18, &signature).is_none());
    }
}

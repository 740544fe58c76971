# SPDX-License-Identifier: GPL-2.0
"""Key derivation, signing and encryption (MS-SMB2 3.1.4.1 to 3.1.4.3)."""

import hashlib
import hmac
import os
import struct
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESCCM, AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC
from cryptography.hazmat.primitives.kdf.kbkdf import KBKDFHMAC, CounterLocation, Mode

from .constants import Cipher, Command, Dialect, Flag, Signing
from .errors import Violation, require
from .message import HEADER, SIGNATURE

TRANSFORM_PROTOCOL = b"\xfdSMB"
TRANSFORM = struct.Struct("<4s16s16sI2xHQ")
AUTHENTICATED = slice(20, TRANSFORM.size)
TAG_SIZE = 16


def extend_preauth(value: bytes, message: bytes) -> bytes:
    return hashlib.sha512(value + message).digest()


def derive(key: bytes, label: bytes, context: bytes, size: int = 16) -> bytes:
    counter = CounterLocation.BeforeFixed
    kdf = KBKDFHMAC(hashes.SHA256(), Mode.CounterMode, size, 4, 4, counter, label, context, None)
    return kdf.derive(key)


@dataclass(frozen=True)
class Signer:
    algorithm: Signing
    key: bytes

    @classmethod
    def derive(cls, dialect: int, algorithm: Signing, key: bytes, preauth: bytes) -> "Signer":
        if dialect == Dialect.SMB311:
            key = derive(key, b"SMBSigningKey\0", preauth)
        elif dialect >= Dialect.SMB300:
            key = derive(key, b"SMB2AESCMAC\0", b"SmbSign\0")
        return cls(algorithm, key)

    @property
    def nonce_size(self) -> int:
        return 12 if self.algorithm == Signing.GMAC else 0

    def mac(self, nonce: bytes, data: bytes) -> bytes:
        if self.algorithm == Signing.GMAC:
            return AESGCM(self.key).encrypt(nonce, b"", data)
        if self.algorithm == Signing.HMAC:
            return hmac.digest(self.key, data, "sha256")[:TAG_SIZE]
        cmac = CMAC(AES(self.key))
        cmac.update(data)
        return cmac.finalize()

    def sign(self, element: bytes) -> bytes:
        """`element` with the signature that it should have."""
        command, _, flags, _, message_id = struct.unpack_from("<HHIIQ", element, 12)
        role = bool(flags & Flag.RESPONSE) | (command == Command.CANCEL) << 1
        head, body = element[: SIGNATURE.start], element[HEADER.size :]
        nonce = struct.pack("<QI", message_id, role)
        return head + self.mac(nonce, head + bytes(TAG_SIZE) + body) + body


class Sealer:
    """A session's two cipher keys."""

    def __init__(self, dialect: int, cipher: Cipher, key: bytes, preauth: bytes) -> None:
        size = 32 if cipher in (Cipher.AES256_CCM, Cipher.AES256_GCM) else 16
        if dialect == Dialect.SMB311:
            inputs = [(b"SMBC2SCipherKey\0", preauth), (b"SMBS2CCipherKey\0", preauth)]
        else:
            inputs = [(b"SMB2AESCCM\0", b"ServerIn \0"), (b"SMB2AESCCM\0", b"ServerOut\0")]
        gcm = cipher in (Cipher.AES128_GCM, Cipher.AES256_GCM)
        keys = [derive(key, label, context, size) for label, context in inputs]
        self._outgoing, self._incoming = (AESGCM(k) if gcm else AESCCM(k) for k in keys)
        self.nonce_size = 12 if gcm else 11
        self._nonces_seen: set[bytes] = set()

    def encrypt(self, nonce: bytes, data: bytes, header: bytes = b"") -> tuple[bytes, bytes]:
        """The ciphertext and its tag."""
        sealed = self._outgoing.encrypt(nonce, data, header)
        return sealed[:-TAG_SIZE], sealed[-TAG_SIZE:]

    def decrypt(self, nonce: bytes, data: bytes, tag: bytes, header: bytes = b"") -> bytes:
        require(nonce not in self._nonces_seen, "the server used a nonce twice in a session")
        self._nonces_seen.add(nonce)
        try:
            return self._incoming.decrypt(nonce, data + tag, header)
        except InvalidTag:
            raise Violation("data from the server does not decrypt") from None

    def seal(self, session_id: int, message: bytes) -> bytes:
        nonce = os.urandom(self.nonce_size)
        header = TRANSFORM.pack(b"", b"", nonce, len(message), 1, session_id)[AUTHENTICATED]
        data, tag = self.encrypt(nonce, message, header)
        return TRANSFORM_PROTOCOL + tag + header + data

    def unseal(self, message: bytes) -> bytes:
        _, tag, nonce, size, flags, _ = TRANSFORM.unpack_from(message)
        data = message[TRANSFORM.size :]
        require((size, flags) == (len(data), 1), "a transform header is wrong")
        return self.decrypt(nonce[: self.nonce_size], data, tag, message[AUTHENTICATED])

# SPDX-License-Identifier: GPL-2.0
"""What each version of Windows offers, from the product notes of MS-SMB2 and MS-SMBD.

A section number names the notes on that section, in the specification's "Product Behavior".
"""

import os
from dataclasses import dataclass, replace

from .constants import KIB, Capability, Cipher, Dialect, Signing, Transform
from .direct import Parameters
from .negotiation import (
    LZ4,
    LZ77,
    LZ77_HUFFMAN,
    LZNT1,
    PATTERN_V1,
    SIGNING_ENABLED,
    SIGNING_REQUIRED,
    Offer,
)
from .session import Protection

# MS-SMB2 3.2.4.6 and 3.2.4.7: all versions place what is larger, and ask for invalidation.
INLINE_LIMIT = 4 * KIB


@dataclass(frozen=True)
class Profile:
    """Versions of Windows that look alike to a server."""

    name: str
    offer: Offer
    # MS-SMBD 3.1.4.1 gives the same sizes and credits for all versions.
    parameters: Parameters = Parameters()

    def offer_for(self, protection: Protection) -> Offer:
        """The offer of a new machine, whose administrator has chosen this protection."""
        mode = {
            Protection.PLAIN: SIGNING_ENABLED,
            Protection.SIGNED: SIGNING_REQUIRED,
            Protection.ENCRYPTED: self.offer.security_mode,
        }[protection]
        return replace(self.offer, security_mode=mode, guid=os.urandom(16))


# Also Server 2016 and 2019, and Windows 10 up to version 1809.
WINDOWS_10 = Profile(
    "windows-10",
    Offer(
        dialects=tuple(Dialect),  # MS-SMB2 2.2.3
        capabilities=sum(Capability) - Capability.NOTIFICATIONS,  # 3.1.3, 3.2.4.2.2.2
        ciphers=(Cipher.AES128_GCM, Cipher.AES128_CCM),  # 3.2.4.2.2.2
        compression=(),  # 2.2.3.1, as are the next three
        netname="",
        transforms=(),
        signing=(),
        security_mode=SIGNING_ENABLED,  # 3.1.3
    ),
)

WINDOWS_10_22H2 = Profile(
    "windows-10-22h2",
    replace(
        WINDOWS_10.offer,
        compression=(PATTERN_V1, LZ77, LZ77_HUFFMAN, LZNT1),  # MS-SMB2 3.2.4.2.2.2
        chained=True,  # 3.1.3
        netname="server",  # 2.2.3.1
    ),
)

# Also Windows 11 up to version 23H2.
SERVER_2022 = Profile(
    "server-2022",
    replace(
        WINDOWS_10_22H2.offer,
        # MS-SMB2 3.2.4.2.2.2, for all three.
        ciphers=(Cipher.AES128_GCM, Cipher.AES128_CCM, Cipher.AES256_GCM, Cipher.AES256_CCM),
        transforms=(Transform.ENCRYPTION, Transform.SIGNING),
        signing=(Signing.GMAC, Signing.CMAC, Signing.HMAC),
    ),
)

# Also Server 2025.
WINDOWS_11_24H2 = Profile(
    "windows-11-24h2",
    replace(
        SERVER_2022.offer,
        capabilities=sum(Capability),  # MS-SMB2 3.1.3
        compression=(PATTERN_V1, LZ77, LZ77_HUFFMAN, LZNT1, LZ4),  # 3.2.4.2.2.2
        # Its default. The note on 3.1.3 names only domain controllers.
        security_mode=SIGNING_REQUIRED,
    ),
)

CLIENT_PROFILES = [WINDOWS_10, WINDOWS_10_22H2, SERVER_2022, WINDOWS_11_24H2]

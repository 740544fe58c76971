# SPDX-License-Identifier: GPL-2.0
"""An SMB 2/3 and SMB Direct test client that behaves like Windows.

See Documentation/winclient.rst. It is written from the specifications and shares no code with the
server, so that a mistake on one side is not cancelled by the same mistake on the other.
"""

from .connection import Connection
from .constants import (
    Access,
    Capability,
    Cipher,
    Command,
    Dialect,
    Disposition,
    Flag,
    Option,
    Signing,
    Status,
    Transform,
)
from .direct import Direct, Parameters
from .errors import Disconnected, StatusError, Violation
from .logon import ANONYMOUS, Credentials, Logon, log_on
from .message import Reply, Request
from .negotiation import Offer
from .placement import Placement
from .profiles import CLIENT_PROFILES, Profile
from .session import Channel, Protection, Session
from .transport import Tcp
from .tree import File, Tree
from .windows import WindowsClient

__all__ = [
    "ANONYMOUS",
    "CLIENT_PROFILES",
    "Access",
    "Capability",
    "Channel",
    "Cipher",
    "Command",
    "Connection",
    "Credentials",
    "Dialect",
    "Direct",
    "Disconnected",
    "Disposition",
    "File",
    "Flag",
    "Logon",
    "Offer",
    "Option",
    "Parameters",
    "Placement",
    "Profile",
    "Protection",
    "Reply",
    "Request",
    "Session",
    "Signing",
    "Status",
    "StatusError",
    "Tcp",
    "Transform",
    "Tree",
    "Violation",
    "WindowsClient",
    "log_on",
]

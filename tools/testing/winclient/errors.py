# SPDX-License-Identifier: GPL-2.0
"""The three ways in which an exchange fails."""

from .constants import Status


class StatusError(Exception):
    """The server refused a request."""

    def __init__(self, status: Status) -> None:
        super().__init__(status.name)
        self.status = status


class Disconnected(Exception):
    """The connection was refused, closed or lost."""


class Violation(Exception):
    """The server did something that the specifications forbid."""


def require(condition: object, violation: str) -> None:
    if not condition:
        raise Violation(violation)

"""Giving up a connection whose network has gone silent, as after a failover or behind a NAT.

A database may take any time over a statement, so the wait for its answer has no limit. Instead the
kernel asks whether the other machine is still there.
"""

import socket
from typing import Any

SECONDS = 60
"""How long a server may be silent."""
_LONGEST = 2**31 - 1


def libpq_settings(stalls: float) -> dict[str, int]:
    """`stalls` is how long a server may leave unread what is sent to it, as behind a lock.

    The kernel has one limit for that and for silence.
    """
    between = max(SECONDS // 4, 1)
    return {
        "keepalives_idle": between,
        "keepalives_interval": between,
        "keepalives_count": 3,
        "tcp_user_timeout": round(min((SECONDS + stalls) * 1000, _LONGEST)),
    }


def watch(connection: Any, stalls: float) -> None:
    """The same for a socket, as far as the system has these settings."""
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        names = ["TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT", "TCP_USER_TIMEOUT"]
        for name, value in zip(names, libpq_settings(stalls).values(), strict=True):
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

"""The page's port and token. They persist across workers, so that a manually opened tab can reconnect."""

import secrets
import socket
from typing import NamedTuple

LOOPBACK_ADDRESS = "127.0.0.1"


class PageAddress(NamedTuple):
    port: int  # With 0, the operating system assigns a free port.
    token: str
    is_reconnection: bool = False  # Whether an earlier worker has already printed the URL.


def create_token() -> str:
    return secrets.token_urlsafe(24)


def create_page_address(port: int) -> PageAddress:
    """Return an address with a new token. If `port` is 0, use a port that is currently free."""
    if not port:
        with socket.create_server((LOOPBACK_ADDRESS, 0)) as listener:
            port = listener.getsockname()[1]
    return PageAddress(port, create_token())

"""The server's limits and access settings. Importing this module needs no optional dependency."""

from dataclasses import dataclass, field
from ipaddress import ip_address

from lebert.files_lebert import InputError

TOKEN_VARIABLE = "LEBERT_API_TOKEN"


@dataclass(frozen=True)
class ServerSettings:
    """Without a `token`, only requests whose Host header names a loopback address are accepted."""

    token: str = field(default="", repr=False)
    max_body_bytes: int = 2**20
    max_open_requests: int = 256
    body_timeout_seconds: float = 30

    def __post_init__(self) -> None:
        for name in ("max_body_bytes", "max_open_requests"):
            if getattr(self, name) < 1:
                raise InputError(f"--{name} must be at least 1, not {getattr(self, name)}")


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. No name is resolved."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False

"""The listening socket of the commands that run a server."""

import os
import socket

from lebert.files_lebert import InputError

LOOPBACK_HOST = "127.0.0.1"


def open_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free port."""
    if not 0 <= port <= 65535:
        raise InputError(f"cannot listen on port {port}: the range is 0 to 65535; choose another with --port")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise OSError(f"cannot listen on port {port}: {cause} ({host}); choose another with --port") from None
    # Connections inherit this. asyncio sets it only on its own sockets, and without it each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the HTTP URL of `listener`."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

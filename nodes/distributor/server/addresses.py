"""Opening the distributor's port, and the addresses under which others can reach it."""

import errno
import ipaddress
import logging
import random
import socket

from actorsched.nodes.protocol.errors import BadInput

log = logging.getLogger("actorsched.distributor")

# These are below the kernel's range for outgoing connections, one of which could take ours in a restart.
_OWN_CHOICE = range(20000, 32000)


def listen(host: str | None, port: int | None, last_port: int | None) -> socket.socket:
    choices = [port] if port is not None else [*filter(None, [last_port]), *random.sample(_OWN_CHOICE, 50)]
    family = socket.AF_INET6 if host and ":" in host else socket.AF_INET
    for choice in choices:
        try:
            server = socket.create_server((host or "", choice), family=family, backlog=4096)
        except (OSError, UnicodeError, TypeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                continue
            raise BadInput(f"cannot listen on {host or 'all interfaces'}, port {choice}: {error}") from None
        if port is None and last_port not in (None, choice):
            log.warning("port %d is taken, so old join strings no longer work", last_port)
        return server
    raise BadInput(f"port {choices[0]} is taken by another program; give another --port, or none")


def hosts(host: str | None) -> tuple[str, ...]:
    """Returns our name, and then our addresses for nodes that cannot resolve it."""
    if host not in (None, "", "0.0.0.0", "::"):
        assert host is not None
        return (host,)
    import psutil  # It loads only here, to spare a temporary cluster the wait.

    family = socket.AF_INET6 if host == "::" else socket.AF_INET
    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    addresses = [
        ipaddress.ip_address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up and entry.family == family
    ]
    usable = [address for address in addresses if not address.is_link_local]
    usable.sort(key=lambda address: address.is_loopback)
    return socket.gethostname(), *map(str, usable)

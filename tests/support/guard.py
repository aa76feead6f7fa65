"""An audit hook that keeps Python's sockets on this machine."""

import ipaddress
import socket


def refuse_other_addresses(event, args):
    if event in ("socket.connect", "socket.sendto"):
        sock, address = args
        if sock.family in (socket.AF_INET, socket.AF_INET6) and address:
            _require_loopback(address[0])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        _require_loopback(args[0])


def _require_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return
    try:
        if ipaddress.ip_address(host).is_loopback:
            return
    except ValueError:
        pass
    raise PermissionError(f"tests may reach only loopback, not {host}")

"""Inspects the processes and servers that a test started."""

import socket
import ssl
import time
import urllib.request
from contextlib import suppress

import psutil
import pytest
from distributed import Client, Security


def wait_until(condition, timeout_seconds=90):
    """Poll `condition` and return its first truthy value, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def get_listening_addresses(pid):
    """Return the (host, port) of every listening socket of process `pid` and its descendants."""
    root_process = psutil.Process(pid)
    addresses = set()
    for process in root_process, *root_process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses |= {
                tuple(connection.laddr)
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
    return addresses


def assert_loopback_without_http_routes(addresses):
    assert {host for host, _ in addresses} == {"127.0.0.1"}
    proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for host, port in addresses:
        for route in "health", "json/identity.json":
            # HTTP ports respond with 404, and TLS ports close the connection.
            with pytest.raises(OSError):
                proxyless_opener.open(f"http://{host}:{port}/{route}", timeout=30)


def assert_unauthenticated_clients_rejected(address):
    assert address.startswith("tls://127.0.0.1:")
    for target, security in (address, Security.temporary()), (address.replace("tls", "tcp"), None):
        with pytest.raises(OSError):
            Client(target, security=security, timeout=0.5, set_as_default=False)

    # This client trusts any server and has no certificate. An accepted one receives a handshake.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    port = int(address.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=30) as tcp_socket:
        try:
            with context.wrap_socket(tcp_socket) as tls_socket:
                received_bytes = tls_socket.recv(1)
        except ssl.SSLError, ConnectionError:
            received_bytes = b""
    assert received_bytes == b""

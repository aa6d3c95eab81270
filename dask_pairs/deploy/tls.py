"""TLS contexts on which a peer's disconnection does not break other connections.

An EOF without a TLS close_notify leaves an entry in OpenSSL's per-thread error queue, and Python
then reports it on a healthy connection (CPython gh-148594). Dask closes all connections that way.
OP_IGNORE_UNEXPECTED_EOF is safe here: each Dask message states its length, so Dask still detects
truncation.
"""

import ssl

from distributed import Nanny, Scheduler, Security


class EofTolerantSecurity(Security):
    """Dask's mutual TLS, with OP_IGNORE_UNEXPECTED_EOF on every context."""

    def get_connection_args(self, role: str) -> dict[str, object]:
        arguments = super().get_connection_args(role)
        _ignore_unexpected_eof(arguments["ssl_context"])
        return arguments

    def get_listen_args(self, role: str) -> dict[str, object]:
        arguments = super().get_listen_args(role)
        _ignore_unexpected_eof(arguments["ssl_context"])
        return arguments


def dask_setup(server: Nanny | Scheduler) -> None:
    """Dask's preload hook, for a server whose command line cannot take a Security object."""
    # A nanny passes its `security` to each worker process that it starts.
    settings = {name: getattr(server.security, name) for name in Security.__slots__}
    server.security = EofTolerantSecurity(**settings)
    # These contexts exist before preloads run.
    _ignore_unexpected_eof(server.connection_args["ssl_context"])
    for listener in server.listeners:
        _ignore_unexpected_eof(getattr(listener, "server_args", {}).get("ssl_options"))


def _ignore_unexpected_eof(context: object) -> None:
    if isinstance(context, ssl.SSLContext):
        # Only OpenSSL 3 and later have the option, and the error that it suppresses.
        context.options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)

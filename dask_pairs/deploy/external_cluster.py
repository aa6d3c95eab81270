"""Connects to an externally started scheduler. TLS settings come from Dask's configuration."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from distributed import Client
from distributed.comm import connect

from dask_pairs.deploy.tls import EofTolerantSecurity
from dask_pairs.errors import ClusterError, InputError, OptionName

_POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def open_client(scheduler: object, timeout: float) -> Iterator[Client]:
    """Yield `scheduler` if it is a client, or a temporary client for an address or cluster object.

    Raises InputError for any other value, and ClusterError if no connection is established within
    `timeout` seconds.
    """
    option = OptionName("scheduler")
    if isinstance(scheduler, Client):
        if scheduler.asynchronous:
            raise InputError(
                t'{option} is an asynchronous Client. Use a blocking one, or "threads".'
            )
        yield scheduler
        return
    address = getattr(scheduler, "scheduler_address", scheduler)
    if not (isinstance(address, str) and ":" in address):
        raise InputError(
            t'{option} must be "threads", "sync", a Client or an address such as '
            t"tcp://HOST:8786, not {scheduler!r}."
        )
    try:
        security = None  # A cluster object supplies its own.
        if isinstance(scheduler, str):
            security = EofTolerantSecurity()
            _check_connection(address, security, timeout)
        client = Client(scheduler, security=security, timeout=timeout, set_as_default=False)
    except Exception as error:  # A server of another protocol can cause any exception type.
        raise ClusterError(
            f"Cannot connect to the scheduler at {address}: {_format_root_cause(error)}. Check the "
            "address, that the scheduler is running, and the TLS settings in Dask's configuration."
        ) from error
    with client:
        yield client


def read_scheduler_address(path: str | os.PathLike[str], timeout: float) -> str:
    """Return the address in the scheduler file at `path`.

    Raises ClusterError if the file has no address after `timeout` seconds. Dask's own
    `Client(scheduler_file=...)` waits for the file indefinitely.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            with open(path, encoding="utf-8") as file:
                return json.load(file)["address"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() >= deadline:
                reason = error.strerror if isinstance(error, OSError) else "it contains no address"
                raise ClusterError(
                    t"Cannot read {OptionName('scheduler_file')} {os.fspath(path)} after "
                    t"{timeout:g} s: {reason}. Start the scheduler with the same scheduler file."
                ) from error
        time.sleep(_POLL_INTERVAL_SECONDS)


def _check_connection(address: str, security: EofTolerantSecurity, timeout: float) -> None:
    """Complete Dask's handshake with `address` within `timeout` seconds, or raise its error.

    A Client blocks indefinitely on a server that accepts the connection and sends no data.
    """
    handshake_future: Future[None] = Future()

    async def perform_handshake() -> None:
        try:
            tls_arguments = security.get_connection_args("client")
            # The inner timeout expires first, as its exception includes the cause.
            comm = await asyncio.wait_for(connect(address, timeout, **tls_arguments), timeout + 1)
            await comm.close()
        except Exception as error:
            handshake_future.set_exception(error)
        else:
            handshake_future.set_result(None)

    # The caller, such as a notebook, may already run an event loop in this thread.
    threading.Thread(target=asyncio.run, args=(perform_handshake(),), daemon=True).start()
    handshake_future.result()


def _format_root_cause(error: BaseException) -> str:
    # Dask reports both a refused connection and an invalid certificate as a timeout with a cause.
    while error.__cause__ is not None:
        error = error.__cause__
    message = getattr(error, "strerror", None) or str(error) or "no response"
    return message.strip().splitlines()[0].rstrip(".")

"""The HTTP server, which listens only on the loopback interface."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from starlette.types import ASGIApp

from fmlp_jobs.errors import UsageError

LOOPBACK_ADDRESS = "127.0.0.1"

_SHUTDOWN_TIMEOUT_SECONDS = 5


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on `port`, or on a free port if it is 0. Raise UsageError if that fails."""
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise UsageError(f"Cannot listen on --port {port}: {cause}. Choose another port, or omit --port.") from error
    # Connections inherit this option. Without it, a response's body waits 40 ms for the ACK of its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for `app`. It keeps no access log, because every path contains the token."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def serve_until_interrupted(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` until KeyboardInterrupt, then let the pending requests finish.

    The server has its own thread, so it also works where an event loop is already running, as in a notebook.
    """
    server = create_server(app)
    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(server.run, [listener]).result()
        except KeyboardInterrupt:
            server.should_exit = True

"""A loopback TCP proxy that delays each HTTP request, to simulate a remote object store."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

BUFFER_BYTES = 1 << 20


def forward_requests(client: socket.socket, server: socket.socket, delay_seconds: float) -> None:
    with suppress(OSError):
        while data := client.recv(BUFFER_BYTES):
            if data.startswith((b"GET /", b"PUT /", b"HEAD /", b"DELETE /")):
                time.sleep(delay_seconds)
            server.sendall(data)
        server.shutdown(socket.SHUT_RDWR)


def forward_responses(server: socket.socket, client: socket.socket) -> None:
    # splice copies in the kernel, which minimizes the CPU time that the proxy takes from the measured job.
    pipe_read_fd, pipe_write_fd = os.pipe()
    with suppress(OSError), client, server:
        while byte_count := os.splice(server.fileno(), pipe_write_fd, BUFFER_BYTES):
            while byte_count:
                byte_count -= os.splice(pipe_read_fd, client.fileno(), byte_count)
    os.close(pipe_read_fd)
    os.close(pipe_write_fd)


@contextmanager
def serve_delay_proxy(port: int, delay_seconds: float) -> Iterator[str]:
    """Yield the URL of a proxy that forwards each request to the local `port` after `delay_seconds`."""

    def accept_connections() -> None:
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for connection in (client, server):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=forward_requests, args=(client, server, delay_seconds), daemon=True).start()
                threading.Thread(target=forward_responses, args=(server, client), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"

"""An HTTP proxy on the loopback interface that injects faults into requests to the test S3 server."""

import http.client
import random
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

HTTP_STATUS_BY_ERROR_CODE = {
    "SlowDown": 503,
    "InternalError": 500,
    "RequestTimeout": 400,
    "ExpiredToken": 400,
    "AccessDenied": 403,
    "InvalidObjectState": 403,
    "ConditionalRequestConflict": 409,
    "PreconditionFailed": 412,
}
# ConnectionReset occurs before the request is forwarded. DroppedResponse and TruncatedBody occur after it succeeded.
# The permanent fault IgnoreConditions stores the body of a PUT regardless of its headers.
TRANSIENT_FAULTS = (
    "SlowDown",
    "InternalError",
    "RequestTimeout",
    "ConnectionReset",
    "DroppedResponse",
    "TruncatedBody",
)


def create_random_fault_selector(probability, seed=0):
    """Return a `select_fault` function that gives each request a transient fault with `probability`."""
    rng = random.Random(seed)
    return lambda method, path: rng.choice(TRANSIENT_FAULTS) if rng.random() < probability else None


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _reset_connection(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def _write_response(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def _forward_request(self, request_body):
        """Return the status, headers and body of the S3 server's response."""
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        request_headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        connection.request(self.command, self.path, request_body or None, request_headers)
        response = connection.getresponse()
        body = response.read()
        connection.close()
        headers = {name.lower(): value for name, value in response.getheaders() if name.lower() != "transfer-encoding"}
        headers.setdefault("content-length", len(body))
        return response.status, headers, body

    def _handle_request(self):
        content_length = int(self.headers.get("Content-Length", 0))
        if len(request_body := self.rfile.read(content_length)) < content_length:
            return self._reset_connection()
        if self.server.is_down:
            return self._reset_connection()
        fault = self.server.select_fault(self.command, self.path) or self.server.check_headers(self.headers)
        self.server.fault_counts[fault] += 1
        if fault in HTTP_STATUS_BY_ERROR_CODE:
            body = f"<Error><Code>{fault}</Code><Message>Injected</Message></Error>".encode()
            return self._write_response(HTTP_STATUS_BY_ERROR_CODE[fault], {"Content-Length": len(body)}, body)
        if fault == "ConnectionReset":
            return self._reset_connection()
        if fault == "IgnoreConditions":
            bucket, _, key = unquote(self.path[1:]).partition("/")
            response = self.server.s3_client.put_object(Bucket=bucket, Key=key, Body=request_body)
            return self._write_response(200, {"Content-Length": 0, "ETag": response["ETag"]}, b"")
        status, headers, body = self._forward_request(request_body)
        if fault == "DroppedResponse":
            return self._reset_connection()
        if fault == "TruncatedBody":
            self._write_response(status, headers, body[: len(body) // 2])
            return self._reset_connection()
        return self._write_response(status, headers, body)

    do_GET = do_PUT = do_HEAD = do_DELETE = _handle_request

    def log_message(self, *arguments):
        pass


class FaultProxy(ThreadingHTTPServer):
    """The proxy server. `fault_counts` counts requests by injected fault, with None for no fault."""

    request_queue_size = 128

    def __init__(self, s3_server, select_fault, check_headers):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream_port, self.s3_client = s3_server.port, s3_server.client
        self.select_fault, self.check_headers = select_fault, check_headers
        self.fault_counts = Counter()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_down = False

    def start(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def start_outage(self, duration_seconds):
        """Refuse new connections and reset the open ones, from now until `duration_seconds` have elapsed."""
        self.is_down = True
        self.shutdown()
        self.socket.close()
        self.socket = socket.socket()
        self.server_bind()  # reserves the port, which refuses connections until it listens

        def end_outage():
            time.sleep(duration_seconds)
            self.is_down = False
            self.server_activate()
            self.start()

        threading.Thread(target=end_outage, daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # tests that kill a client cause broken pipes


@contextmanager
def serve_fault_proxy(s3_server, select_fault=lambda method, path: None, check_headers=lambda headers: None):
    """Yield a running `FaultProxy`. Each of the two functions returns the name of a request's fault, or None."""
    with FaultProxy(s3_server, select_fault, check_headers) as proxy:
        proxy.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()

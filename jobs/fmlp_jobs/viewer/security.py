"""Access control. The viewer shows patients' images, so neither another local user nor a web page may reach it.

The token is the first segment of every path. A cookie would be sent to every other server on the loopback interface.
"""

import re
import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is accepted, so that the viewer works through an SSH tunnel.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",  # keeps images out of the browser's disk cache
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def generate_token() -> str:
    """Return a new random token of 128 bits."""
    return secrets.token_hex(16)


def _find_rejection_reason(scope: Scope, token: str) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host):  # DNS rebinding
        return "The Host header must be 127.0.0.1 or localhost."
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "The Origin header must be that of the viewer."
    request_token = scope["path"].removeprefix("/").partition("/")[0]
    if not secrets.compare_digest(request_token.encode(errors="replace"), token.encode()):
        return "The token in this address is missing or has expired. Open the address that fmlp view printed."
    return None


def require_token(app: ASGIApp, token: str) -> ASGIApp:
    """Return an app that passes to `app` only requests with the `token`, a loopback Host and no other Origin."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        reason = _find_rejection_reason(scope, token)
        responder = PlainTextResponse(reason, HTTPStatus.FORBIDDEN) if reason else app
        await responder(scope, receive, send_with_headers)

    return handle_request

"""The exceptions that the viewer converts to HTTP responses."""

from http import HTTPStatus


class RequestError(Exception):
    """A request cannot be served. The browser shows the message."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class StaleSnapshotError(Exception):
    """A run has replaced a part since the snapshot was taken, so the request must be repeated on a new snapshot."""

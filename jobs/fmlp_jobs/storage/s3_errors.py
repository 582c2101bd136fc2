"""Classifies botocore's exceptions, and translates them to the `OSError` subclasses of the storage interface."""

import errno
from http import HTTPStatus

from botocore import exceptions

from fmlp_jobs.storage.base import ArchivedObjectError, ConflictError, CredentialsExpiredError

# From S3, and from STS and SSO while botocore refreshes the credentials.
_CREDENTIAL_ERROR_CODES = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidGrantException",
    "InvalidIdentityToken",
    "InvalidToken",
    "InvalidTokenId",
    "RequestExpired",
    "TokenRefreshRequired",
    "UnauthorizedException",
}
_CREDENTIAL_EXCEPTIONS = (
    exceptions.LoginError,
    exceptions.NoAuthTokenError,
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.RefreshWithMFAUnsupportedError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)
_STALE_REFRESH_MESSAGE = "credentials are still expired"  # in a RuntimeError from botocore

# Transient errors that have a 4xx status. BadDigest means that the upload was damaged in transit.
_TRANSIENT_ERROR_CODES = {
    "BadDigest",
    "IDPCommunicationError",
    "IncompleteBody",
    "RequestTimeout",
    "Throttling",
}
# 409 means that a concurrent operation is in progress. A false precondition is 412.
_TRANSIENT_HTTP_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
_PERMANENT_SERVER_STATUSES = (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.INSUFFICIENT_STORAGE)
_NETWORK_EXCEPTIONS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


def get_error_code(error: exceptions.ClientError) -> str:
    """Return the service's error code, such as NoSuchKey, or the HTTP status if the response had no body."""
    return error.response.get("Error", {}).get("Code") or str(get_http_status(error))


def get_http_status(error: exceptions.ClientError) -> int:
    """Return the HTTP status of the response that caused `error`."""
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def is_transient_error(error: BaseException | None) -> bool:
    """Return True if repeating the request that raised `error` may succeed."""
    if not isinstance(error, exceptions.ClientError):
        return isinstance(error, _NETWORK_EXCEPTIONS)
    http_status = get_http_status(error)
    return (
        get_error_code(error) in _TRANSIENT_ERROR_CODES
        or http_status in _TRANSIENT_HTTP_STATUSES
        or (http_status >= HTTPStatus.INTERNAL_SERVER_ERROR and http_status not in _PERMANENT_SERVER_STATUSES)
    )


def translate_error(error: BaseException) -> OSError | None:
    """Return the storage interface's equivalent of `error`, with its message, or None if it is not botocore's."""
    if isinstance(error, exceptions.ClientError):
        return _translate_service_error(error)
    message = str(error).rstrip(".")
    if isinstance(error, exceptions.CredentialRetrievalError):  # its message may contain a credential helper's output
        message = f"the provider {error.kwargs['provider']} failed"
    elif not isinstance(error, _CREDENTIAL_EXCEPTIONS) and _STALE_REFRESH_MESSAGE not in message:
        return OSError(errno.EIO, message) if isinstance(error, exceptions.BotoCoreError) else None
    return CredentialsExpiredError(errno.EACCES, f"no valid AWS credentials were found: {message}")


def _translate_service_error(error: exceptions.ClientError) -> OSError:
    code, http_status = get_error_code(error), get_http_status(error)
    service_message = error.response.get("Error", {}).get("Message") or "no message"
    detail = f"{service_message.rstrip('.')} ({code})"
    if code in ("NoSuchKey", "404"):
        return FileNotFoundError(errno.ENOENT, "no such object")
    if code in _CREDENTIAL_ERROR_CODES:
        return CredentialsExpiredError(errno.EACCES, f"the credentials have expired or are unknown: {detail}")
    if code == "InvalidObjectState":
        return ArchivedObjectError(errno.EAGAIN, f"the object must be restored before it can be read: {detail}")
    if http_status == HTTPStatus.PRECONDITION_FAILED:
        return ConflictError(errno.EBUSY, "the object was changed by another writer")
    if http_status == HTTPStatus.FORBIDDEN:
        return PermissionError(errno.EACCES, f"access denied: {detail}")
    return OSError(errno.EIO, detail)

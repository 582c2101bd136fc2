"""The kinds of per-image error, and their stored text. Imports only the standard library."""

from enum import StrEnum


class ErrorKind(StrEnum):
    """The prefix of the `error` column of `features/`. The values are part of the stored format."""

    EMPTY = "empty"  # the file has no bytes
    TOO_LARGE = "too large"  # the file exceeds the byte or pixel limit
    TOO_SMALL = "too small"  # a side is below the pixel limit
    NOT_AN_IMAGE = "not an image"  # the header matches no supported format
    DAMAGED = "damaged"  # the header is valid, but decoding fails
    BAD_MASK = "bad mask"  # the given mask cannot be decoded, is not binary, or does not fit its image
    NO_MASK = "no mask"  # masks are given, but none matches the image's name
    UNREADABLE = "unreadable"  # storage raised an I/O error
    ARCHIVED = "archived"  # the object is in a storage class that requires a restore
    CREDENTIALS = "credentials"  # the storage credentials have expired
    CRASHED = "crashed"  # the worker process died on every attempt
    UNEXPECTED = "unexpected"  # any other exception


def format_error(kind: ErrorKind, detail: str) -> str:
    """Return the text that the `error` column stores.

    >>> format_error(ErrorKind.DAMAGED, "truncated file")
    'damaged: truncated file'
    """
    return f"{kind}: {detail}"


class InvalidImageError(ValueError):
    """An image or mask file is invalid, so a retry would fail again. `str(error)` is the stored text.

    Attributes:
        kind: The category of the error.
        detail: The cause, without the kind.
        image_size: The image's (width, height) if the image was decoded and only its mask is invalid.
    """

    def __init__(self, kind: ErrorKind, detail: str, image_size: tuple[int, int] | None = None) -> None:
        super().__init__(kind, detail, image_size)  # pickle calls the constructor with these arguments
        self.kind = kind
        self.detail = detail
        self.image_size = image_size

    def __str__(self) -> str:
        return format_error(self.kind, self.detail)

"""The values of the `status` column of `features/`. This module imports only the standard library."""

from enum import StrEnum


class RowStatus(StrEnum):
    """The outcome of extraction for one image file."""

    OK = "ok"  # a lesion was found and measured
    NO_LESION = "no_lesion"
    ERROR = "error"  # the `error` column gives the cause
    EXCLUDED = "excluded"  # the user has excluded the image; the row keeps its values
    MISSING = "missing"  # the file is no longer in SOURCE; the row keeps its last values

"""The exception that makes a measure null."""


class UnmeasurableError(Exception):
    """A measure is undefined for this lesion. The message is stored in the `unmeasured` column."""

"""The environment variables through which many of Ray's settings are passed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def get_external_address() -> str | None:
    """Return RAY_ADDRESS, or None if it is unset or "local", which both select an embedded instance."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` in `os.environ`, and restore their previous values on exit. Other variables are untouched."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

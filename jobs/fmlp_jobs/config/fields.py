"""The value types of options, with their validation, and the function that declares an option."""

import os
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field


def declare_option(default: Any, description: str, *, metavar: str | None = None, **field_options: Any) -> Any:
    """Return the pydantic field of an option.

    Args:
        default: The default value, or `...` for a required option.
        description: The text in `--help` and in the manual.
        metavar: The placeholder for the value in `--help`, if the default for its type is too generic.
        **field_options: Further arguments of `pydantic.Field`, such as constraints.
    """
    return Field(default, description=description, json_schema_extra={"metavar": metavar}, **field_options)


def _convert_path_to_string(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _reject_credentials(uri: str) -> str:
    if "://" in uri and "@" in urlsplit(uri).netloc:
        raise ValueError("must not contain credentials; use environment variables, a profile or a role")
    return uri


def _require_http_scheme(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url


def _validate_condition(condition: str) -> str:
    column, separator, _ = condition.partition("=")
    if not column.strip() or not separator:
        raise ValueError("must be COLUMN=VALUE")
    return condition


def wrap_in_list(value: Any) -> Any:
    """Return `value` if it is a list or tuple, else `[value]`, so that a repeatable option accepts a single value."""
    return value if isinstance(value, list | tuple) else [value]


def _convert_to_conditions(value: Any) -> Any:
    """Convert a mapping from column to value or values into COLUMN=VALUE strings."""
    if not isinstance(value, dict):
        return wrap_in_list(value)
    return [
        f"{column}={'' if column_value is None else column_value}"
        for column, column_values in value.items()
        for column_value in wrap_in_list(column_values)
    ]


# A local path or a URI.
PathString = Annotated[
    str, Field(min_length=1), BeforeValidator(_convert_path_to_string), AfterValidator(_reject_credentials)
]
HttpUrl = Annotated[str, AfterValidator(_reject_credentials), AfterValidator(_require_http_scheme)]
Conditions = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_condition)], ...], BeforeValidator(_convert_to_conditions)
]

"""The base class of command results."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class ResultModel(BaseModel):
    """A part of the run record. Each field's description is published in `docs/records.md`."""

    # `defer_build` keeps schema construction out of import time.
    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)


def _is_none(value: object) -> bool:
    return value is None


def optional_field(description: str, **field_options: Any) -> Any:
    """Declare a field that defaults to None and is omitted from the JSON while it is None."""
    return Field(None, description=description, exclude_if=_is_none, **field_options)

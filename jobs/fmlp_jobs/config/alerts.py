"""The `--fail-on` option: conditions under which a completed command exits with status 3."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import declare_option, wrap_in_list

_ERRORS_PATTERN = re.compile(r"errors(?:>(?P<limit>\d+(?:\.\d+)?)(?P<percent_sign>%)?)?")


class AlertCondition(NamedTuple):
    """One parsed value of `--fail-on`. `limit` is the highest accepted count or percentage of errors."""

    metric: Literal["drift", "errors"]
    limit: float = 0
    is_percentage: bool = False


def parse_alert_condition(text: str) -> AlertCondition:
    """Parse `drift`, `errors`, `errors>N` or `errors>N%`, ignoring spaces and letter case."""
    normalized_text = "".join(text.lower().split())
    if normalized_text == "drift":
        return AlertCondition("drift")
    if not (match := _ERRORS_PATTERN.fullmatch(normalized_text)):
        raise ValueError(f"must be drift, errors, errors>N or errors>N%, but contains {text!r}")
    condition = AlertCondition("errors", float(match["limit"] or 0), bool(match["percent_sign"]))
    if condition.is_percentage and condition.limit >= 100:
        raise ValueError(f"must have a percentage under 100, but contains {text!r}")
    return condition


def _split_at_commas(value: Any) -> list[str]:
    return [item.strip() for text in wrap_in_list(value) if text is not None for item in str(text).split(",")]


def _validate_alert_condition(text: str) -> str:
    parse_alert_condition(text)
    return text


_AlertConditions = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_alert_condition)], ...], BeforeValidator(_split_at_commas)
]


class AlertOptions(Config):
    """Options of the commands that a scheduler or monitor runs."""

    fail_on: _AlertConditions = declare_option(
        (),
        "Exit with status 3, after writing all results, on any of: drift, errors, errors>N, errors>N%.",
        metavar="CONDITION,...",
    )

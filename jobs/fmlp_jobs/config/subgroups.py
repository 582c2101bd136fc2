"""The option that selects subgroups, and the type of options that take comma-separated names."""

from typing import Annotated

from pydantic import AfterValidator

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import declare_option
from fmlp_jobs.config.metadata import REPEATABLE


def _split_at_commas(values: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip() for value in values for name in value.split(",")]
    if not all(names):
        raise ValueError("must not contain an empty name")
    return tuple(dict.fromkeys(names))


Names = Annotated[tuple[str, ...], REPEATABLE, AfterValidator(_split_at_commas)]


class SubgroupOptions(Config):
    """Options of the commands that compute metrics."""

    by: Names = declare_option(
        (), "Label or metadata columns for whose values the metrics are also given.", metavar="COLUMN,..."
    )

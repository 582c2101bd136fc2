"""The options for reading metadata files."""

from typing import Annotated

from pydantic import BeforeValidator

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import PathString, declare_option, wrap_in_list

# Lets a repeatable option take a single value, or None for no value.
REPEATABLE = BeforeValidator(lambda value: () if value is None else wrap_in_list(value))
PathStrings = Annotated[tuple[PathString, ...], REPEATABLE]


class MetadataOptions(Config):
    """Options of the commands that read metadata."""

    metadata: PathStrings = declare_option(
        (), "A table with one row per image, or a glob of such tables. May be repeated.", metavar="FILE"
    )
    id_column: str | None = declare_option(
        None, "The column that names the images in label and metadata files, if it is ambiguous.", metavar="COLUMN"
    )

"""The options for pairing images with mask files."""

from typing import Annotated

from pydantic import AfterValidator

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import declare_option


def _validate_mask_pattern(pattern: str) -> str:
    if "{id}" not in pattern or set(pattern.replace("{id}", "")) & set("{}"):
        raise ValueError("must contain {id} and no other braces, as in '{id}_contour.png'")
    return pattern.replace("\\", "/").removeprefix("./")


class MaskOptions(Config):
    """Options of the commands that pair images with mask files."""

    mask_pattern: Annotated[str, AfterValidator(_validate_mask_pattern)] | None = declare_option(
        None,
        "The masks' file names, such as '{id}_gt.png', where {id} is the image's name and * is any text.",
        metavar="PATTERN",
    )

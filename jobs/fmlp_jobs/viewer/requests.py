"""The parameters of the API's requests. A GET request has them in its query string, and a POST request as JSON."""

from typing import Literal

from pydantic import BaseModel, Field

from fmlp_jobs.viewer.masks import Stroke

_MAX_PAGE_SIZE = 200


class EmptyRequest(BaseModel):
    """A request without parameters."""


class ColumnRequest(BaseModel):
    column: str


class QueryRequest(BaseModel):
    """The arguments of `parse_query`, and a range of the result."""

    search: str = ""
    where: list[str] = []
    sort: str = ""
    offset: int = Field(0, ge=0)
    limit: int = Field(60, ge=0, le=_MAX_PAGE_SIZE)


class RowRequest(BaseModel):
    """Identifies a row. `part` is where it was last seen, which saves a search of all parts."""

    uri: str
    part: int | None = None


class ImageRequest(RowRequest):
    thumbnail: bool = False


class OutlinesRequest(BaseModel):
    rows: list[RowRequest] = Field(max_length=_MAX_PAGE_SIZE)


class StrokeRequest(RowRequest):
    """Draws `stroke` on the encoded `mask`, or clears the mask if it is None."""

    mask: str
    stroke: Stroke | None


class ChangeRequest(RowRequest):
    """A change to a row. `content_hash` identifies the image that the user saw."""

    content_hash: str


class CorrectionRequest(ChangeRequest):
    """Saves the encoded `mask`, or reverts the correction if it is None."""

    mask: str | None


class ExclusionRequest(ChangeRequest):
    excluded: bool


class LabelRequest(ChangeRequest):
    """Saves `label`, or deletes the saved label if it is empty. `is_random` is True for the random sample."""

    label: Literal["regular", "irregular", "bad_mask", ""]
    is_random: bool = False

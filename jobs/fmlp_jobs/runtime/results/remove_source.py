"""The result of `fmlp remove-source`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel


class RemoveSourceResult(ResultModel):
    """The rows that `fmlp remove-source` deleted."""

    source: str = Field(description="The `source` value of the deleted rows.")
    removed_row_count: int = Field(description="Rows deleted from `features/`.")
    remaining_row_count: int = Field(description="Rows of other sources.")

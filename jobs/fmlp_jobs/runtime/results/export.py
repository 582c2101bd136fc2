"""The result of `fmlp export`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel


class ExportResult(ResultModel):
    """The table that `fmlp export` wrote."""

    file: str = Field(description="Absolute path or URI of the file.")
    row_count: int = Field(description="Rows written: one for each row of `features/`.")
    columns: list[str] = Field(description="Names of the columns.")

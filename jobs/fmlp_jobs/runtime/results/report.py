"""The result of `fmlp report`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel


class ReportResult(ResultModel):
    """The report that was written."""

    page: str = Field(description="Path or URI of the HTML page.")
    drifted: list[str] = Field(
        description="Measures whose distribution differs from the model's training set, largest distance first."
    )
    figures: list[str] = Field(default=[], description="Paths or URIs of the files that `--figures` wrote.")

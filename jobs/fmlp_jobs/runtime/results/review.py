"""The result of `fmlp review`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel


class ReviewResult(ResultModel):
    """The labelling page that was written."""

    page: str = Field(description="Path or URI of the HTML page.")
    lesions: int = Field(description="Number of lesions on the page.")
    model: str = Field(description="Version of the model whose scores selected the lesions.")
    earlier: int = Field(description="Number of labels from the last training that the page's CSV includes.")

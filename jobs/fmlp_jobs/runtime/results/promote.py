"""The result of `fmlp promote`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel


class PromoteResult(ResultModel):
    """The change of a target's current model."""

    target: str | None = Field(description="Name of the target; null for the border.")
    version: str = Field(description="Version of the model that is now current, or `shipped`.")
    previous: str | None = Field(description="Version of the model that was current; null if there was none.")

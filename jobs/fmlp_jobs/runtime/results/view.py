"""The result of `fmlp view`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel


class ViewResult(ResultModel):
    """The viewer that was served. Its token is never recorded."""

    port: int = Field(description="The TCP port on the loopback interface.")

"""The result of `fmlp status`, which is also the schema of `fmlp status --json`."""

from pydantic import Field

from fmlp_jobs.runtime.outcome import RunOutcome
from fmlp_jobs.runtime.results.base import ResultModel
from fmlp_jobs.storage.lock import LockStatus

RECENT_RUN_COUNT = 5


class RunSummary(ResultModel):
    """The main fields of one run record."""

    id: str = Field(description="Run id. The full record is `runs/<id>.json`.")
    command: str = Field(description="Name of the command.")
    outcome: RunOutcome = Field(
        description="`running`, `done`, `failed`, `stopped` (by a signal) or `killed` (ended without a final record)."
    )
    started: str = Field(description="Start time, ISO 8601 in UTC.")
    ended: str | None = Field(description="End time; null if the run is in progress or was killed.")
    error: str | None = Field(description="Error message of a failed or stopped run.")
    processed: int | None = Field(description="Number of images processed; null if the run had no extraction step.")


class TargetStatus(ResultModel):
    """The models, predictions and drift of one target."""

    model: str | None = Field(description="Version of the current model; null if none has been promoted.")
    scored_by: str | None = Field(description="Version of the model that computed the predictions; null without any.")
    lesions: int = Field(description="Number of scored lesions.")
    drifted: list[str] | None = Field(
        description="Measures that the latest report found to have drifted from the training set of `scored_by`; "
        "null if no report has tested that model."
    )


class StatusResult(ResultModel):
    """The current state of an output directory."""

    format: int = Field(description="Version of the stored format that this release writes.")
    out: str = Field(description="Absolute path or URI of OUT.")
    rows: int = Field(description="Number of rows in `features/`.")
    counts: dict[str, int] = Field(description="Row count by `status`. Every status is present, even with 0 rows.")
    errors: dict[str, int] = Field(description="Count of `error` rows by error kind.")
    segmenters: dict[str, int] = Field(description="Count of `ok` rows by `segmenter`.")
    measure_versions: dict[str, int] = Field(description="Count of `ok` rows by `measure_version`.")
    model: str | None = Field(description="Version of the current border model; null if the shipped model is used.")
    targets: dict[str, TargetStatus] = Field(description="Every target by name, starting with `border`.")
    lock: LockStatus | None = Field(description="Holder of the lock on OUT; null if there is no lock file.")
    runs: list[RunSummary] = Field(description=f"The {RECENT_RUN_COUNT} most recent runs, newest first.")

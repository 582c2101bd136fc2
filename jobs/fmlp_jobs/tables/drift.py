"""`reports/drift.json`: the result of a target's latest drift test, which `status` and `--fail-on` read."""

from pydantic import BaseModel

from fmlp_jobs.storage.formats import read_document, serialize_json
from fmlp_jobs.tables.models import Target

_DRIFT_FILE = "drift.json"


class DriftSummary(BaseModel, frozen=True):
    """The `measures` that have drifted from the training set of the model with the version `model`."""

    model: str
    measures: list[str]


def read_drift_summary(target: Target) -> DriftSummary | None:
    """Return the result of the latest drift test of `target`, or None if no report has run one."""
    return read_document(target.reports_directory / _DRIFT_FILE, DriftSummary)


def write_drift_summary(target: Target, summary: DriftSummary) -> None:
    """Store `summary`, unless it equals the stored summary."""
    if summary != read_drift_summary(target):
        (target.reports_directory / _DRIFT_FILE).write(serialize_json(summary))

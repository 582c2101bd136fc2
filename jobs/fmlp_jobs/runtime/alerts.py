"""Evaluation of the `--fail-on` conditions."""

from collections.abc import Iterator, Sequence

from fmlp_jobs.config.alerts import AlertCondition, parse_alert_condition
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.runtime.results.status import StatusResult
from fmlp_jobs.tables.row_status import RowStatus


def find_alerts(conditions: Sequence[str], status: StatusResult, extraction: ExtractResult | None) -> list[str]:
    """Return a message for each target or error count that satisfies one of `conditions`.

    Args:
        conditions: The values of `--fail-on`.
        status: The state of the output directory after the run.
        extraction: The run's extraction step, or None if it had none.
    """
    alerts = []
    for text in conditions:
        condition = parse_alert_condition(text)
        is_drift = condition.metric == "drift"
        findings = _find_drift(status) if is_drift else _find_errors(condition, status, extraction)
        alerts += [f"--fail-on {text}: {finding}." for finding in findings]
    return alerts


def _find_drift(status: StatusResult) -> Iterator[str]:
    for name, target in status.targets.items():
        if target.drifted:
            yield f"{', '.join(target.drifted)} drifted from the training set of the {name} model"


def _find_errors(condition: AlertCondition, status: StatusResult, extraction: ExtractResult | None) -> Iterator[str]:
    """Test `condition` on the whole table, and on this run's images, whose error rate may be much higher."""
    counts_by_scope = {
        "images in the table": (status.counts[RowStatus.ERROR], status.rows - status.counts[RowStatus.MISSING])
    }
    if extraction:
        counts_by_scope["images processed by this run"] = (
            extraction.statuses.get(RowStatus.ERROR, 0),
            extraction.processed,
        )
    for description, (error_count, image_count) in counts_by_scope.items():
        if error_count > (condition.limit * image_count / 100 if condition.is_percentage else condition.limit):
            yield f"{error_count:,} of the {image_count:,} {description} failed"

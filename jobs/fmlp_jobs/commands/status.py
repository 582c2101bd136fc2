"""`fmlp status`: summarize an output directory without locking or modifying it."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from itertools import islice

import pyarrow.compute as pc

from fmlp_jobs.config import AlertOptions, StatusConfig
from fmlp_jobs.runtime.alerts import find_alerts
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.outcome import RunOutcome
from fmlp_jobs.runtime.record import RunRecord, iterate_run_records
from fmlp_jobs.runtime.results.status import RECENT_RUN_COUNT, RunSummary, StatusResult, TargetStatus
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import FORMAT_VERSION
from fmlp_jobs.storage.lock import LockStatus, get_lock_status
from fmlp_jobs.tables.drift import read_drift_summary
from fmlp_jobs.tables.features import count_error_kinds, count_values, open_features_table
from fmlp_jobs.tables.models import BORDER_TARGET, Target, list_targets
from fmlp_jobs.tables.predictions import read_scoring_summary
from fmlp_jobs.tables.row_status import RowStatus

logger = logging.getLogger(__name__)


def show_status(config: StatusConfig, run: RunContext) -> StatusResult:
    """Log the status of the run's output directory, as JSON if `config.as_json` is set, and return it."""
    status = run.record.status = get_status(run.output_directory)
    logger.info(json.dumps(status.model_dump(mode="json"), indent=1) if config.as_json else _format_status(status))
    return status


def record_alerts(config: AlertOptions, run: RunContext) -> None:
    """Store in the run record the conditions of `config.fail_on` that hold once the run's command has completed."""
    status = run.record.status or get_status(run.output_directory)
    run.record.alerts = find_alerts(config.fail_on, status, run.record.extract) or None


def get_status(output_directory: Location) -> StatusResult:
    """Return the row counts, targets, lock and recent runs of `output_directory`."""
    status_counts, error_counts, segmenter_counts, version_counts = (Counter[str]() for _ in range(4))
    features = open_features_table(output_directory)
    for _, part in features.iter_parts(["status", "error", "segmenter", "measure_version"]):
        status_counts += count_values(part["status"])
        error_counts += count_error_kinds(part)
        ok_rows = part.filter(pc.equal(part["status"], RowStatus.OK))
        segmenter_counts += count_values(ok_rows["segmenter"])
        version_counts += count_values(ok_rows["measure_version"])
    lock = get_lock_status(output_directory)
    recent_records = islice(iterate_run_records(output_directory), RECENT_RUN_COUNT)
    targets = {target.name or BORDER_TARGET: _summarize_target(target) for target in list_targets(output_directory)}
    return StatusResult(
        format=FORMAT_VERSION,
        out=output_directory.uri,
        rows=status_counts.total(),
        counts={status.value: status_counts[status] for status in RowStatus},
        errors=error_counts,
        segmenters=segmenter_counts,
        measure_versions={str(version): count for version, count in version_counts.items()},
        model=targets[BORDER_TARGET].model,
        targets=targets,
        lock=lock,
        runs=[_summarize_run(record, lock) for record in recent_records],
    )


def _summarize_target(target: Target) -> TargetStatus:
    scoring, drift = read_scoring_summary(target), read_drift_summary(target)
    scored_by = scoring.model.version if scoring else None
    return TargetStatus(
        model=target.read_current_version(),
        scored_by=scored_by,
        lesions=scoring.lesions if scoring else 0,
        drifted=drift.measures if drift and drift.model == scored_by else None,
    )


def _summarize_run(record: RunRecord, lock: LockStatus | None) -> RunSummary:
    """Return the summary of `record`. A run that is recorded as running but does not hold `lock` was killed."""
    has_lock = lock is not None and lock.alive and lock.run == record.id
    is_killed = record.outcome == RunOutcome.RUNNING and not has_lock
    return RunSummary(
        id=record.id,
        command=record.command,
        outcome=RunOutcome.KILLED if is_killed else record.outcome,
        started=record.started,
        ended=record.ended,
        error=record.error,
        processed=record.extract.processed if record.extract else None,
    )


def _format_status(status: StatusResult) -> str:
    lines = [
        status.out,
        f"Rows        {status.rows:,}: {_format_counts(status.counts, '{count:,} {name}')}",
        f"Errors      {_format_counts(status.errors, '{count:,} {name}')}",
        f"Segmenter   {_format_counts(status.segmenters, '{name} ({count:,} rows)')}",
        f"Measures    {_format_counts(status.measure_versions, 'version {name} ({count:,} rows)')}",
        *(_format_target(name, target) for name, target in status.targets.items()),
        f"Lock        {_format_lock(status.lock)}",
        "Last runs",
        *map(_format_run, status.runs),
    ]
    return "\n".join(lines)


def _format_counts(counts: Mapping[str, int], template: str) -> str:
    return ", ".join(template.format(name=name, count=count) for name, count in counts.items()) or "none"


def _format_target(name: str, target: TargetStatus) -> str:
    model = target.model or ("shipped" if name == BORDER_TARGET else "none")
    predictions = f"{target.lesions:,} lesions scored by {target.scored_by}" if target.scored_by else "no predictions"
    drift = "not tested" if target.drifted is None else ", ".join(target.drifted) or "none"
    return f"Target      {name}: model {model}; {predictions}; drift: {drift}"


def _format_lock(lock: LockStatus | None) -> str:
    if lock is None:
        return "free"
    holder = f"run {lock.run}, process {lock.pid} on {lock.host}"
    return f"held by {holder}" if lock.alive else f"free (stale lock of {holder})"


def _format_run(summary: RunSummary) -> str:
    line = f"  {summary.started}  {summary.command:<8} {summary.outcome:<8}"
    if summary.processed is not None:
        line += f" {summary.processed:,} processed"
    return f"{line}  {summary.error}" if summary.error else line

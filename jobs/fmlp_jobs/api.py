"""One function per command.

Keyword options are the keys of a job file. Each function returns the run record as a JSON-compatible dict, logs its
summary to the `fmlp_jobs` logger, and raises `UsageError` for invalid options or inputs and `JobError` if it fails.
With `fail_on=`, it raises `AlertError` after writing its results if one of the conditions holds.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fmlp_jobs.errors import AlertError

if TYPE_CHECKING:
    from fmlp_jobs.config import Config
    from fmlp_jobs.runtime.record import RunRecord

PathArgument = str | os.PathLike[str]  # a local path or an s3:// URI
JsonObject = dict[str, Any]


def execute_job(config: "Config") -> "RunRecord":
    """Run the command of a validated `config`, and return its run record."""
    from fmlp_jobs.config import AlertOptions
    from fmlp_jobs.runtime.context import RunContext, run_command

    module_name, function_name = config.entry_point.split(":")
    command_function = getattr(import_module(f"fmlp_jobs.commands.{module_name}"), function_name)

    def execute_command(config: "Config", run_context: RunContext) -> None:
        command_function(config, run_context)
        if isinstance(config, AlertOptions) and config.fail_on and not config.is_dry_run:
            from fmlp_jobs.commands.status import record_alerts

            record_alerts(config, run_context)

    record = run_command(config, execute_command)
    if record.alerts:
        raise AlertError(" ".join(record.alerts))
    return record


def run_job(job: PathArgument | None = None, **options: Any) -> JsonObject:
    """Run a job file, or any command by its keys.

    Args:
        job: The job file, or None if `options` contains all keys.
        **options: Keys that override those of the file. `command` selects the command, and defaults to "run".

    Returns:
        The run record.
    """
    from fmlp_jobs.inputs.job_file import load_job_config

    return execute_job(load_job_config(job, options)).model_dump(mode="json")


def submit(job: PathArgument | None, address: str, wait: bool = True, **options: Any) -> str:
    """Submit a job to a Ray cluster.

    Args:
        job: The job file, or None if `options` contains all keys.
        address: The URL of the cluster's dashboard.
        wait: Block until the job ends, and log its output.
        **options: Keys that override those of the file.

    Returns:
        The id of the Ray job.
    """
    from fmlp_jobs.commands.submit.client import submit_job
    from fmlp_jobs.inputs.job_file import load_job_config

    return submit_job(load_job_config(job, options), address, wait)


def demo(out: PathArgument = "fmlp-demo", **options: Any) -> JsonObject:
    """Run the pipeline on generated lesions in the directory `out`, and return the run record."""
    return run_job(command="demo", out=out, **options)


def run(source: PathArgument, out: PathArgument, **options: Any) -> JsonObject:
    """Extract `source` into `out`, train if `labels=` is given, predict and report. Return the run record."""
    return run_job(command="run", source=source, out=out, **options)


def extract(source: PathArgument, out: PathArgument, **options: Any) -> JsonObject:
    """Segment and measure the new and changed images of `source` into `out`, and return the run record."""
    return run_job(command="extract", source=source, out=out, **options)


def train(out: PathArgument, labels: PathArgument, **options: Any) -> JsonObject:
    """Train the F-MLP and its baselines on the features in `out` and the file `labels`. Return the run record."""
    return run_job(command="train", out=out, labels=labels, **options)


def predict(out: PathArgument, **options: Any) -> JsonObject:
    """Score every lesion in `out`, and return the run record."""
    return run_job(command="predict", out=out, **options)


def report(out: PathArgument, **options: Any) -> JsonObject:
    """Write `reports/index.html` in `out`, and return the run record."""
    return run_job(command="report", out=out, **options)


def review(out: PathArgument, **options: Any) -> JsonObject:
    """Write the labeling page `reports/review.html` in `out`, and return the run record."""
    return run_job(command="review", out=out, **options)


def status(out: PathArgument, **options: Any) -> JsonObject:
    """Return the status of `out`, with the same keys as `fmlp status --json`."""
    return run_job(command="status", out=out, **options)["status"]


def export_masks(out: PathArgument, directory: PathArgument, **options: Any) -> JsonObject:
    """Write the masks in `out` to `directory` as PNG files, and return the run record."""
    return run_job(command="export-masks", out=out, directory=directory, **options)


def evaluate(out: PathArgument, labels: PathArgument, **options: Any) -> JsonObject:
    """Score a frozen model of `out` on the file `labels`, and return the run record."""
    return run_job(command="evaluate", out=out, labels=labels, **options)


def promote(out: PathArgument, version: str, **options: Any) -> JsonObject:
    """Make the model `version` current in `out`, and return the run record."""
    return run_job(command="promote", out=out, version=version, **options)


def export(out: PathArgument, file: PathArgument, **options: Any) -> JsonObject:
    """Write the measures, scores and metadata in `out` to `file`, and return the run record."""
    return run_job(command="export", out=out, file=file, **options)


def remove_source(out: PathArgument, source: PathArgument, **options: Any) -> JsonObject:
    """Delete the rows of `source` from `out`, and return the run record."""
    return run_job(command="remove-source", out=out, source=source, **options)


def view(out: PathArgument, **options: Any) -> JsonObject:
    """Serve the web app for `out` until it is interrupted, and return the run record."""
    return run_job(command="view", out=out, **options)

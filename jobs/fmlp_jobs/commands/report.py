"""`fmlp report`: write the contents of an output directory as one self-contained HTML page."""

from fmlp_jobs.config import ReportConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.report_page import write_report
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.report import ReportResult
from fmlp_jobs.tables.models import Target, resolve_target


def report(config: ReportConfig, run: RunContext, target: Target | None = None) -> ReportResult:
    """Write `index.html` to the reports directory of a target.

    Args:
        config: The command's options.
        run: The current run. The result is also assigned to `run.record.report`.
        target: The target to report on; by default the one that `config.target` names.

    Returns:
        The page's URI and the names of the measures that have drifted.

    Raises:
        UsageError: If the target does not exist in the output directory, or a figure would replace a user's file.
    """
    run.acquire_lock()
    target = target or resolve_target(run.output_directory, config.target)
    if target.name and not any(target.directory.walk()):
        raise UsageError(
            f"{run.output_directory} has no target named {target.name}. Check --target, or train it first."
        )
    return write_report(run, target, include_images=not config.no_images, figures=config.figures)

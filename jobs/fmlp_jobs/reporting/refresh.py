"""Keeps an existing report up to date after a command that changes what it shows."""

from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.tables.models import Target

_EMBEDDED_IMAGE_PREFIX = b'href="data:image/jpeg'  # user text cannot match, because its quotes are escaped


def refresh_report(run: RunContext, target: Target, figures: str | None = None) -> None:
    """Rewrite the report of `target` if it has one, or if `figures` names a directory for its charts.

    The report embeds images only if the existing one does, so `--no-images` stays in effect.
    """
    page = (target.reports_directory / "index.html").read_if_exists()
    if page is not None or figures:
        from fmlp_jobs.reporting.report_page import write_report

        write_report(run, target, include_images=_EMBEDDED_IMAGE_PREFIX in (page or b""), figures=figures)

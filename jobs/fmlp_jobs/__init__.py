"""The Python API of fmlp: one function per command. See `fmlp_jobs.api`."""

from fmlp_jobs.api import (
    demo,
    evaluate,
    export,
    export_masks,
    extract,
    predict,
    promote,
    remove_source,
    report,
    review,
    run,
    run_job,
    status,
    submit,
    train,
    view,
)
from fmlp_jobs.errors import AlertError, FmlpError, JobError, UsageError

__all__ = [
    "AlertError",
    "FmlpError",
    "JobError",
    "UsageError",
    "demo",
    "evaluate",
    "export",
    "export_masks",
    "extract",
    "predict",
    "promote",
    "remove_source",
    "report",
    "review",
    "run",
    "run_job",
    "status",
    "submit",
    "train",
    "view",
]

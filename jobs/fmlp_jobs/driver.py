"""The entry point of a submitted job, on the cluster's head node: `python -m fmlp_jobs.driver JOB_JSON`.

The top-level imports must work on any cluster, so that an unsupported Python or a missing library is reported.
"""

import json
import sys

from fmlp_jobs.commands.submit.bundle import find_unmet_requirements
from fmlp_jobs.errors import UsageError


def main(job_json: str) -> None:
    """Run the job that `commands.submit.client` serialized as `job_json`, and exit with its status."""
    if unmet_requirements := find_unmet_requirements():
        print(
            f"Error: The cluster lacks {', '.join(unmet_requirements)}. "
            "Install that on every node, or use the image of infra/Dockerfile.",
            file=sys.stderr,
        )
        sys.exit(UsageError.exit_status)

    from fmlp_jobs.api import execute_job
    from fmlp_jobs.cli import open_cli_session
    from fmlp_jobs.commands.submit.paths import validate_local_paths
    from fmlp_jobs.inputs.job_file import load_job_config

    job_options, base_directories = json.loads(job_json)
    with open_cli_session(job_options.get("verbose", False)):
        config = load_job_config(None, job_options)
        validate_local_paths(config, base_directories)
        execute_job(config)


if __name__ == "__main__":
    main(sys.argv[1])

"""The `fmlp` command. Every subcommand except `submit` is generated from its config class."""

import click

from fmlp_jobs.cli.generator import StrictCommand, build_command
from fmlp_jobs.cli.session import open_cli_session
from fmlp_jobs.config import COMMAND_CONFIGS, Config

__all__ = ["main", "open_cli_session"]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="fmlp")
def main() -> None:
    """Lesion masks, border measures and a fuzzy MLP for dermoscopy archives. A research tool, not a medical device."""


@main.group("segmenter")
def segmenter_group() -> None:
    """Train or evaluate a U-Net."""


@main.command("submit", cls=StrictCommand, short_help="Submit a job file to a Ray cluster.")
@click.argument("job_file", metavar="FILE")
@click.option(
    "--address",
    required=True,
    envvar="RAY_API_SERVER_ADDRESS",
    show_envvar=True,
    metavar="URL",
    help="The URL of the cluster's dashboard, such as http://localhost:8265.",
)
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a key of FILE. May be repeated."
)
@click.option("--no-wait", is_flag=True, help="Print the job's id and exit without waiting for the job.")
@click.option("--verbose", is_flag=True, help=Config.model_fields["verbose"].description)
def submit_job_file(job_file: str, address: str, assignments: tuple[str, ...], no_wait: bool, verbose: bool) -> None:
    """Submit the job file FILE to a Ray cluster, stream its log, and exit with its status.

    The authentication token is read from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
    """
    from fmlp_jobs.inputs.job_file import load_job_config, parse_overrides

    with open_cli_session(verbose):
        config = load_job_config(job_file, parse_overrides(assignments) | ({"verbose": True} if verbose else {}))
        from fmlp_jobs.commands.submit.client import submit_job  # imports Ray, so the job file is validated first

        job_id = submit_job(config, address, wait=not no_wait)
        if no_wait:
            click.echo(job_id)


for _command_name, _config_class in COMMAND_CONFIGS.items():
    _group = segmenter_group if _command_name.startswith("segmenter ") else main
    _group.add_command(build_command(_config_class))

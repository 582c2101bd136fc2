"""Generates a click command from a config class."""

from collections import Counter
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource
from pydantic.fields import FieldInfo

from fmlp_jobs.api import execute_job
from fmlp_jobs.cli.session import open_cli_session
from fmlp_jobs.config import Config, RunConfig


class StrictCommand(click.Command):
    """A command that rejects a repeated option that takes one value. By default, click keeps the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given_parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given_parameters).items():
            if count > 1 and isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
                raise click.UsageError(f"{parameter.opts[0]} takes one value, but is given {count} times.", ctx)
        return super().parse_args(ctx, args)


def get_displayed_default(field: FieldInfo) -> int | float | str | None:
    """Return the default of `field` for `--help` if it is a number or string; None for a flag or a required key."""
    return field.default if type(field.default) in (int, float, str) else None


def _get_metavar(field: FieldInfo) -> str | None:
    if isinstance(field.json_schema_extra, dict) and (metavar := field.json_schema_extra.get("metavar")):
        return str(metavar)
    is_numeric = not {int, float}.isdisjoint({field.annotation, *get_args(field.annotation)})
    return "N" if is_numeric else None


def _build_option(name: str, field: FieldInfo) -> click.Option:
    """Return the option for `field`. Values stay strings, so that pydantic validates them as in a job file."""
    default = get_displayed_default(field)
    return click.Option(
        ["--" + (field.alias or name).replace("_", "-")],
        help=field.description if default is None else f"{field.description} Default: {default}.",
        is_flag=field.annotation is bool or None,
        type=click.Choice(get_args(field.annotation)) if get_origin(field.annotation) is Literal else None,
        multiple=get_origin(field.annotation) is tuple,
        metavar=_get_metavar(field),
    )


def _build_parameters(config_class: type[Config]) -> list[click.Parameter]:
    fields = config_class.model_fields
    # No argument is required by click, because a job file may supply it.
    parameters: list[click.Parameter] = [
        click.Argument([name], required=False, metavar=name.upper() if fields[name].is_required() else None)
        for name in config_class.positional_keys
    ]
    parameters += [
        _build_option(name, fields[name]) for name in sorted(fields) if name not in config_class.positional_keys
    ]
    if config_class is RunConfig:
        parameters.append(click.Option(["--job"], metavar="FILE", help="A job file. Other options override its keys."))
    return parameters


def build_command(config_class: type[Config]) -> click.Command:
    """Return the click command that validates its arguments against `config_class` and executes the job."""

    def invoke_command(job: str | None = None, **values: Any) -> None:
        from fmlp_jobs.inputs.job_file import load_job_config

        context = click.get_current_context()
        overrides = {
            name: value
            for name, value in values.items()
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        if config_class is not RunConfig:  # `fmlp run --job` executes the command that the job file specifies
            overrides["command"] = config_class.command
        with open_cli_session(values["verbose"]):
            execute_job(load_job_config(job, overrides))

    argument_help = [
        f"{name.upper()}: {config_class.model_fields[name].description}" for name in config_class.positional_keys
    ]
    return StrictCommand(
        config_class.command.split()[-1],
        params=_build_parameters(config_class),
        callback=invoke_command,
        help="\n\n".join([config_class.__doc__ or "", *argument_help]),
        short_help=config_class.__doc__,
    )

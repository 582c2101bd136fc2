"""Parses a job file, applies overrides, and validates the result as a config."""

import difflib
import math
import os
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, get_origin

import yaml
from pydantic import ValidationError

from fmlp_jobs.config import COMMAND_CONFIGS, Config, RunConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import read_input_file

MAX_JOB_FILE_BYTES = 1_000_000  # applies before and after the expansion of YAML aliases

_NULL_SCALARS = ("", "~", "null")


class _JobFileTooLargeError(Exception):
    """The job file exceeds `MAX_JOB_FILE_BYTES`."""


class _JobFileLoader(yaml.BaseLoader):
    """Loads scalars as strings, and rejects duplicate keys and aliases that expand without bound.

    The config converts each value to its key's type. YAML's implicit typing would read `no` as False and `010` as 8.
    """

    def __init__(self, content: bytes) -> None:
        if len(content) > MAX_JOB_FILE_BYTES:
            raise _JobFileTooLargeError
        super().__init__(content)
        self._expanded_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        if not is_alias:
            self._expanded_sizes[node] = 1 + self._measure_content(node)
        if self._expanded_sizes.get(node, math.inf) > MAX_JOB_FILE_BYTES:  # a recursive alias has no recorded size
            raise _JobFileTooLargeError
        return node

    def _measure_content(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value)
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        return sum(self._expanded_sizes[child] for child in children)

    def construct_scalar(self, node: Any) -> Any:
        is_unquoted = node.style is None
        return None if is_unquoted and node.value in _NULL_SCALARS else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            key = _normalize_key(key_node.value)
            if key in seen_keys:
                problem = f"the key '{key_node.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def _normalize_key(key: object) -> str:
    """Return `key` as a config field name: `--Label-Column` becomes `label_column`."""
    return str(key).strip().lower().removeprefix("--").replace("-", "_")


def _normalize_keys(options: Mapping[Any, Any]) -> dict[str, Any]:
    return {_normalize_key(key): value for key, value in options.items()}


def _format_suggestion(unknown_name: str, valid_names: Iterable[str]) -> str:
    candidates = sorted(valid_names)
    matches = difflib.get_close_matches(unknown_name, candidates, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(candidates)}."


def _read_job_file(path: str) -> dict[str, Any]:
    try:
        options = yaml.load(read_input_file(path, "job file"), _JobFileLoader)
    except (_JobFileTooLargeError, RecursionError):
        raise UsageError(
            f"The job file {path} exceeds {MAX_JOB_FILE_BYTES:,} bytes with its aliases expanded, or is nested too "
            "deeply. Use plain 'key: value' lines."
        ) from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"The job file {path} is not valid YAML: {error.problem}, on line {line_number}.") from None
    except yaml.YAMLError:
        raise UsageError(f"The job file {path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(options, dict):
        raise UsageError(f"The job file {path} must contain 'key: value' lines, such as 'source: s3://bucket/images'.")
    return _normalize_keys(options)


def _validate_options(config_class: type[Config], options: Mapping[str, Any]) -> Config:
    """Return `options` as a config. Messages omit the invalid value, because it may contain credentials."""
    command = config_class.command
    fields_by_key = {field.alias or name: field for name, field in config_class.model_fields.items()}
    for key, value in options.items():
        if key not in fields_by_key:
            raise UsageError(f"'{command}' has no key '{key}'. {_format_suggestion(key, fields_by_key)}")
        if isinstance(value, list) and len(value) > 1 and get_origin(fields_by_key[key].annotation) is not tuple:
            raise UsageError(f"'{key}' takes one value, but is given {len(value)}.")
    try:
        return config_class.model_validate(options)
    except ValidationError as error:
        first_error = error.errors()[0]
        invalid_key = first_error["loc"][0]
        if first_error["type"] == "missing":
            raise UsageError(f"'{command}' requires '{invalid_key}'. See fmlp {command} --help.") from None
        reason = first_error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise UsageError(f"'{invalid_key}' is not valid: {reason}.") from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Convert the KEY=VALUE arguments of `--set` to overrides.

    A repeated key produces a list. An empty value produces None, which removes the key from the job.
    """
    values_by_key: dict[str, list[str]] = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UsageError("--set requires KEY=VALUE, such as --set out=s3://bucket/results.")
        values_by_key.setdefault(_normalize_key(key), []).append(value)
    return {key: values if len(values) > 1 else values[0] or None for key, values in values_by_key.items()}


def load_job_config(path: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Config:
    """Return the validated config of a job.

    Args:
        path: The job file, or None if `overrides` contains all keys.
        overrides: Keys that replace those of the file. A value of None restores the default.

    Raises:
        UsageError: If the file is unreadable, or the command, a key or a value is invalid.
    """
    merged_options = (_read_job_file(os.fspath(path)) if path else {}) | _normalize_keys(overrides)
    options = {key: value for key, value in merged_options.items() if value is not None}
    command = " ".join(str(options.pop("command", RunConfig.command)).lower().split())
    if command not in COMMAND_CONFIGS:
        raise UsageError(f"There is no command '{command}'. {_format_suggestion(command, COMMAND_CONFIGS)}")
    return _validate_options(COMMAND_CONFIGS[command], options)

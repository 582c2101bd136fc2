"""Generates the parts of the manual that are derived from declarations in the code. Run it with `make docs`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, JsonValue

from fmlp_core.border.measures import FEATURE_SETS, MEASURES
from fmlp_core.evaluation.summary import SubgroupMetrics
from fmlp_jobs.cli.generator import get_displayed_default
from fmlp_jobs.config import COMMAND_CONFIGS
from fmlp_jobs.runtime.record import RunRecord
from fmlp_jobs.tables.features import FEATURES_SCHEMA

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
RECORD_SCHEMA_HEADING = "## Top-level keys"

_JSON_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null", JsonValue: "any"}

type TableRow = Sequence[str]


def _format_table(header: TableRow, rows: Iterator[TableRow]) -> str:
    lines = [f"| {' | '.join(header)} |", "|" + "---|" * len(header), *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines) + "\n"


def _escape_html(text: str) -> str:
    """Escape `<` outside code spans, where Markdown would treat it as the start of a tag."""
    return re.sub(r"(`[^`]*`)|<", lambda match: match[1] or "&lt;", text)


def _generate_option_rows() -> Iterator[TableRow]:
    commands_by_option = defaultdict(list)
    for command, config_class in COMMAND_CONFIGS.items():
        for name, field in config_class.model_fields.items():
            default = get_displayed_default(field)
            description = f"{field.description}" + ("" if default is None else f" Default: `{default}`.")
            commands_by_option[field.alias or name, description].append(command)
    for (key, description), commands in sorted(commands_by_option.items()):
        command_list = "all" if len(commands) == len(COMMAND_CONFIGS) else ", ".join(commands)
        yield f"`{key}`", _escape_html(description), command_list


def _generate_column_rows() -> Iterator[TableRow]:
    for field in FEATURES_SCHEMA:
        if field.metadata:
            yield f"`{field.name}`", str(field.type), field.metadata[b"meaning"].decode()


def _generate_measure_rows() -> Iterator[TableRow]:
    for measure in MEASURES:
        minimum, maximum = measure.range
        value_range = f"{minimum} to {maximum}" if math.isfinite(maximum) else f"from {minimum}"
        feature_sets = ", ".join(name for name, measure_names in FEATURE_SETS.items() if measure.name in measure_names)
        yield f"`{measure.name}`", measure.formula, value_range, feature_sets, measure.citation


def _is_subclass(annotation: Any, base_class: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base_class)


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def _format_json_type(annotation: Any, is_omitted_if_none: bool = False) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if _is_union(annotation):
        member_types = (
            member_type for member_type in arguments if not (is_omitted_if_none and member_type is NoneType)
        )
        return " or ".join(map(_format_json_type, member_types))
    if origin is dict:
        key_type = "" if arguments[0] is str else f", keyed by {_format_json_type(arguments[0])}"
        return f"map of {_format_json_type(arguments[1])}{key_type}"
    if origin in (list, tuple):
        return f"list of {_format_json_type(arguments[0])}"
    if origin is Literal or _is_subclass(annotation, Enum):
        return ", ".join(f"`{value}`" for value in arguments or annotation)
    return "object" if _is_subclass(annotation, BaseModel) else _JSON_TYPE_NAMES[annotation]


def _find_nested_model(annotation: Any) -> tuple[type[BaseModel], str] | None:
    """Return the model class inside `annotation` with the key suffix that leads to it, such as `[]`, or None."""
    if _is_subclass(annotation, BaseModel):
        return annotation, ""
    suffix = "" if _is_union(annotation) else ".*" if get_origin(annotation) is dict else "[]"
    for argument in get_args(annotation):
        if nested_model := _find_nested_model(argument):
            return nested_model[0], suffix + nested_model[1]
    return None


def _generate_field_rows(model_class: type[BaseModel], key_prefix: str, is_recursive: bool) -> Iterator[TableRow]:
    for name, field in model_class.model_fields.items():
        if not field.description:
            raise ValueError(f"{model_class.__name__}.{name} has no description.")
        key = key_prefix + (field.alias or name)
        is_optional = field.exclude_if is not None
        json_type = _format_json_type(field.annotation, is_optional) + (", optional" if is_optional else "")
        yield f"`{key}`", json_type, _escape_html(field.description)
        nested_model = _find_nested_model(field.annotation)
        if is_recursive and nested_model and nested_model[0] is not SubgroupMetrics:  # documented in method.md
            yield from _generate_field_rows(nested_model[0], f"{key}{nested_model[1]}.", is_recursive)


def _replace_record_schema(page_text: str) -> str:
    """Replace everything from `RECORD_SCHEMA_HEADING` on with one table for the record and one per result."""
    header = ("Key", "Type", "Meaning")
    introduction, _ = page_text.split(RECORD_SCHEMA_HEADING)
    sections = [RECORD_SCHEMA_HEADING + "\n", _format_table(header, _generate_field_rows(RunRecord, "", False))]
    for name, field in RunRecord.model_fields.items():
        if nested_model := _find_nested_model(field.annotation):
            model_class, suffix = nested_model
            rows = _generate_field_rows(model_class, f"{suffix.lstrip('.')}." if suffix else "", is_recursive=True)
            sections += [f"## `{name}`\n", _format_table(header, rows)]
    return introduction + "\n".join(sections)


def _replace_table(header: TableRow, generate_rows: Callable[[], Iterator[TableRow]], page_text: str) -> str:
    """Replace the only table in `page_text` that has the columns `header`."""
    table = _format_table(header, generate_rows())
    header_line = table.partition("\n")[0]
    new_text, match_count = re.subn(rf"{re.escape(header_line)}\n(\|.*\n)*", lambda _: table, page_text)
    if match_count != 1:
        raise ValueError(f"Expected one table with the header {header_line}, but found {match_count}.")
    return new_text


PAGE_UPDATERS: dict[str, Callable[[str], str]] = {
    "commands.md": partial(_replace_table, ("Key", "Meaning", "Commands"), _generate_option_rows),
    "measures.md": partial(
        _replace_table, ("Measure", "Formula", "Range", "Feature sets", "Source"), _generate_measure_rows
    ),
    "records.md": _replace_record_schema,
    "tables.md": partial(_replace_table, ("Column", "Type", "Meaning"), _generate_column_rows),
}


def render_page(page_name: str) -> str:
    """Return the text of `docs/<page_name>` with its generated parts up to date."""
    return PAGE_UPDATERS[page_name]((DOCS_DIRECTORY / page_name).read_text(encoding="utf-8"))


def main() -> None:
    for page_name in PAGE_UPDATERS:
        (DOCS_DIRECTORY / page_name).write_text(render_page(page_name), encoding="utf-8")


if __name__ == "__main__":
    main()

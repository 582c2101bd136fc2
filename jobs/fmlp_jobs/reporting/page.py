"""Render Jinja templates to self-contained HTML files, with every interpolated value escaped."""

import re
from datetime import UTC, datetime

import jinja2
from pydantic import BaseModel

from fmlp_core.evaluation.model_names import MLP, UNTRAINED
from fmlp_jobs.reporting.model_names import FMLP_LOWER, FMLP_UPPER
from fmlp_jobs.reporting.palette import Color, get_class_style
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import FORMAT_VERSION


class SvgChart(BaseModel, frozen=True):
    """A chart for a template. `markup` is an `<svg>` element whose text is already escaped."""

    title: str
    markup: str


def write_page(location: Location, template_name: str, **variables: object) -> None:
    """Render `templates/<template_name>` with `variables`, and write the result to `location`."""
    template = _create_environment().get_template(template_name)
    html = template.render(variables, generated_at=datetime.now(UTC).isoformat())
    location.write(html.encode(errors="replace"))  # a path may contain unpaired surrogates


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fmlp_jobs.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": _format_count,
        "format_identifier": _format_identifier,
        "format_number": _format_number,
        "format_seconds": _format_seconds,
        "format_split_ratio": _format_split_ratio,
        "format_timestamp": _format_timestamp,
        "insert_model_version": _insert_model_version,
    }
    environment.globals |= {
        "Color": Color,
        "get_class_style": get_class_style,
        "FORMAT_VERSION": FORMAT_VERSION,
        "FMLP_LOWER": FMLP_LOWER,
        "FMLP_UPPER": FMLP_UPPER,
        "MLP": MLP,
        "UNTRAINED": UNTRAINED,
    }
    return environment


def _format_count(count: int, singular_noun: str) -> str:
    return f"{count:,} {singular_noun}{'' if count == 1 else 's'}"


def _format_identifier(identifier: str) -> str:
    return identifier.replace("_", " ")


def _format_number(value: float | None, number_format: str = ",") -> str:
    """Format `value` with a typographic minus sign, or return an en dash for None."""
    return "–" if value is None else format(value, number_format).replace("-", "−")


def _format_seconds(seconds: float) -> str:
    decimal_places = 0 if seconds >= 10 else 2 if seconds >= 0.1 else 4
    return f"{seconds:,.{decimal_places}f}"


def _format_split_ratio(train_fraction: float) -> str:
    return f"{100 * train_fraction:.0f}:{100 * (1 - train_fraction):.0f}"


def _insert_model_version(sentence: str, version: str) -> str:
    """Replace "the model" in `sentence` with "model <version>", for a report that describes several models."""
    return re.sub(r"\b([Tt])he model\b", lambda match: f"{'Model' if match[1] == 'T' else 'model'} {version}", sentence)


def _format_timestamp(iso_timestamp: str) -> str:
    return f"{datetime.fromisoformat(iso_timestamp):%Y-%m-%d %H:%M} UTC"

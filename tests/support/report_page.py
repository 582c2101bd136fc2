"""Writing reports on generated tables, and reading values from their HTML."""

import html
import re
from collections import defaultdict
from contextlib import contextmanager

import pytest

from fmlp_core.imaging.masks import pack_mask
from fmlp_jobs.reporting import report_page
from fmlp_jobs.reporting.page import SvgChart
from tests.support.archive import get_generated_lesion
from tests.support.feature_tables import generate_feature_rows, write_features


def write_generated_features(output_directory, row_count, rows_per_part=150, **columns):
    """Write a features table whose rows have the masks that a gallery requires."""
    _, mask = get_generated_lesion(0)
    rows = generate_feature_rows(row_count, **{"mask": pack_mask(mask), "run": "1", **columns})
    write_features(output_directory, rows, rows_per_part)


@contextmanager
def skip_charts():
    """Replace the page's charts, which take most of a small report's time, with empty ones."""
    charts = defaultdict(lambda: SvgChart(title="", markup=""))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(report_page, "render_report_charts", lambda inputs, cache_directory: charts)
        yield


def read_page(target_directory):
    return (target_directory / "reports/index.html").read_text()


def get_element_text(page, element_id):
    """Return the text of the element `element_id` with normalized spaces, or None. Its tag must not be nested."""
    match = re.search(rf'<(\w+)[^<>]* id="{element_id}"[^<>]*>(.*?)</\1>', page, re.DOTALL)
    return match and " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", match[2])).split())


def get_outcome_counts(page):
    """Return the counts at the top of the page, by name."""
    pairs = re.findall(r"</i>([^<]*)</dt><dd><b>([\d,]+)</b>", page)
    return {name: int(count.replace(",", "")) for name, count in pairs}


def find_gallery_names(page, category):
    (section,) = re.findall(rf'id="gallery-{category}">(.*?)</div>', page, re.DOTALL)
    return re.findall(r"<b>(.*?)</b>", section)

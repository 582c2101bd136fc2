"""The labeling page, and the data that its script (`templates/review.js`) receives as JSON."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from fmlp_jobs.reporting.page import write_page
from fmlp_jobs.reporting.thumbnails import Thumbnail
from fmlp_jobs.storage import Location

MAX_IMAGE_SIDE = 720  # pixels


@dataclass(frozen=True)
class ReviewItem:
    """A lesion to label. `selection` is the value of that CSV column, and `prediction` is `Candidate.prediction`."""

    content_hash: str
    selection: str
    thumbnail: Thumbnail
    prediction: dict[str, Any] | None


@dataclass(frozen=True)
class LabelTable:
    """The header and rows of a label CSV, escaped against spreadsheet formulas."""

    column_names: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class ReviewPage:
    """The content of a labeling page.

    Attributes:
        output_uri: URI of the output directory. The browser stores the user's answers under this key.
        page_id: Unique for each page. A skipped lesion stays skipped only on the same page.
        items: The lesions to label, in display order.
        csv_cells: The escaped `image_id` and `uri` of each unlabeled lesion on this page or an earlier one, by
            `content_hash`. The CSV includes only those stored answers whose content is listed here.
        previous_labels: The labels that training last read, which every saved CSV starts with.
    """

    output_uri: str
    page_id: str
    items: Sequence[ReviewItem]
    csv_cells: dict[str, dict[str, str]]
    previous_labels: LabelTable


def write_review_page(location: Location, page: ReviewPage) -> None:
    """Write `page` to the HTML file `location`."""
    # `round_id` changes when training reads different labels, which then replace the answers that were saved as CSV.
    previous_rows = page.previous_labels.rows
    round_id = hashlib.sha256(json.dumps(previous_rows).encode()).hexdigest() if previous_rows else ""
    write_page(location, "review.html", page_data=asdict(page) | {"round_id": round_id})

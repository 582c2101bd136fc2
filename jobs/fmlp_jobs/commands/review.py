"""`fmlp review`: write a page for labeling borders that runs without a server."""

import logging
from collections import Counter
from dataclasses import asdict

import pyarrow as pa
from pydantic import BaseModel

from fmlp_jobs.config import ReviewConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.label_candidates import Candidate, select_candidates
from fmlp_jobs.inputs.label_store import RANDOM_SELECTION, read_saved_labels
from fmlp_jobs.inputs.labels import INFORMATIVE_SELECTION
from fmlp_jobs.inputs.spreadsheet import escape_cell
from fmlp_jobs.reporting.review_page import MAX_IMAGE_SIDE, LabelTable, ReviewItem, ReviewPage, write_review_page
from fmlp_jobs.reporting.source_images import FILE_CHANGED_ERROR
from fmlp_jobs.reporting.thumbnails import RowAddress, create_thumbnails
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.review import ReviewResult
from fmlp_jobs.storage.formats import read_document, serialize_json
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.saved_labels import LABEL_COLUMNS, bind_labels_to_content, read_submitted_labels

logger = logging.getLogger(__name__)


class _ReviewHistory(BaseModel):
    """The schema of `reports/review.json`: the unlabeled lesions of all pages, whose labels a browser may store."""

    content_hashes: list[str] = []


def review(config: ReviewConfig, run: RunContext) -> ReviewResult:
    """Write `reports/review.html` with up to `config.count` unlabeled lesions.

    Returns:
        The page's URI and its counts. The result is also assigned to `run.record.review`.

    Raises:
        UsageError: If the feature table has no unlabeled lesion.
    """
    output_directory = run.output_directory
    target = Target(output_directory)
    history_file = target.reports_directory / "review.json"
    review_history = read_document(history_file, _ReviewHistory) or _ReviewHistory()
    with run.time_stage("choose"):
        submitted_labels = read_submitted_labels(output_directory)
        previous_labels = bind_labels_to_content(output_directory, submitted_labels)
        viewer_labels, _ = read_saved_labels(output_directory)
        labeled_hashes = previous_labels["content_hash"].to_pylist() + viewer_labels["content_hash"].to_pylist()
        candidates, previously_listed_rows, unlabeled_count, model_version = select_candidates(
            output_directory, labeled_hashes, config.count, review_history.content_hashes
        )
    if not candidates:
        raise UsageError(
            f"{output_directory} has no unlabelled lesion. Add images with: fmlp extract SOURCE {output_directory}"
        )
    items, error_counts = _create_items(candidates, run)

    csv_cells = {
        row["content_hash"]: {name: escape_cell(row[name]) for name in ("image_id", "uri")}
        for row in (*previously_listed_rows, *map(asdict, candidates))
    }
    history_file.write(serialize_json(_ReviewHistory(content_hashes=list(csv_cells))))
    location = target.reports_directory / "review.html"
    page = ReviewPage(output_directory.uri, run.id, items, csv_cells, _build_label_table(previous_labels))
    write_review_page(location, page)

    result = run.record.review = ReviewResult(
        page=location.uri, lesions=len(items), model=model_version, earlier=len(previous_labels)
    )
    logger.info(f"Review: {result.lesions:,} of {unlabeled_count:,} unlabelled lesions are on {result.page}")
    for error, count in error_counts.items():
        consequence = "are excluded" if error == FILE_CHANGED_ERROR else "show only the outline"
        logger.warning(f"  {count:,} {consequence}: {error}.")
    if stale_count := len(submitted_labels) - len(previous_labels):
        logger.warning(f"  {stale_count:,} previous label(s) are omitted, because their images have changed.")
    csv_note = f" (it includes the {result.earlier:,} previous labels)" if result.earlier else ""
    logger.info(
        f"Open it in a browser, label, and save the CSV{csv_note}. Then: fmlp train {output_directory} --labels FILE"
    )
    return result


def _create_items(candidates: list[Candidate], run: RunContext) -> tuple[list[ReviewItem], Counter[str]]:
    """Return the items of `candidates`, and the number of unavailable images for each cause."""
    items, error_counts = [], Counter[str]()
    features = open_features_table(run.output_directory)
    addresses = [RowAddress(candidate.part_index, candidate.row_index) for candidate in candidates]
    with run.time_stage("pictures"), track_progress("Fetching images", len(addresses), "images") as advance_progress:
        thumbnails = create_thumbnails(features, addresses, run, MAX_IMAGE_SIDE)
        for candidate, thumbnail in zip(candidates, thumbnails, strict=True):
            advance_progress(1)
            # A concurrent run may have replaced the row since it was selected.
            error = thumbnail.image_error if thumbnail.content_hash == candidate.content_hash else FILE_CHANGED_ERROR
            if error:
                error_counts[error] += 1
            if error != FILE_CHANGED_ERROR:
                selection = RANDOM_SELECTION if candidate.is_random else INFORMATIVE_SELECTION
                items.append(ReviewItem(candidate.content_hash, selection, thumbnail, candidate.prediction))
    return items, error_counts


def _build_label_table(labels: pa.Table) -> LabelTable:
    """Return `labels` as escaped CSV cells: `LABEL_COLUMNS`, then the user's own columns."""
    names = list(dict.fromkeys([*LABEL_COLUMNS, *labels.column_names]))
    rows = [[escape_cell(row.get(name) or "") for name in names] for row in labels.to_pylist()]
    return LabelTable(column_names=[escape_cell(name) for name in names], rows=rows)

"""Border labels in the output directory: those entered in the viewer, and those that training last read."""

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_parquet, serialize_parquet
from fmlp_jobs.tables.corrections import is_in_set
from fmlp_jobs.tables.features import open_features_table, resolve_moved_uris
from fmlp_jobs.tables.models import Target

LABEL_COLUMNS = ("image_id", "uri", "label", "selection", "content_hash")

_SUBMISSION_COLUMN = "fmlp submission"  # no normalized column name contains a space


def get_saved_labels_location(output_directory: Location) -> Location:
    """Return the CSV file in which `fmlp view` saves labels."""
    return output_directory / "labels/border.csv"


def get_submitted_labels_location(output_directory: Location) -> Location:
    """Return the file of `store_submitted_labels`."""
    return Target(output_directory).reports_directory / "submitted_labels.parquet"


def store_submitted_labels(target: Target, rows: pa.Table) -> None:
    """Store the label `rows` that training has read, even if it then rejects them, as the input of `review`.

    `rows` replace each earlier submission that contains one of their images, because they are treated as its revision,
    in which labels may have been deleted. Other submissions are retained. Nothing is stored for a target other than
    the border, or in an output directory that has no features yet.
    """
    output_directory = target.output_directory
    if target.name or not open_features_table(output_directory).versions:
        return
    stored_rows = _read_submissions(output_directory)
    is_shared = pc.or_(
        *(is_in_set(stored_rows[name], set(rows[name].to_pylist()) - {""}) for name in ("uri", "content_hash"))
    )
    submission_numbers = stored_rows[_SUBMISSION_COLUMN]
    retained_rows = stored_rows.filter(pc.invert(pc.is_in(submission_numbers, submission_numbers.filter(is_shared))))
    new_rows = _append_submission_number(rows, 1 + (pc.max(retained_rows[_SUBMISSION_COLUMN]).as_py() or 0))
    all_rows = pa.concat_tables([_drop_blank_columns(retained_rows), new_rows], promote_options="permissive")
    get_submitted_labels_location(output_directory).write(serialize_parquet(all_rows))


def read_submitted_labels(output_directory: Location) -> pa.Table:
    """Return the rows that `store_submitted_labels` has stored, or an empty table. Every cell is a string."""
    rows = _read_submissions(output_directory).drop_columns(_SUBMISSION_COLUMN)
    return pa.table({name: rows[name].fill_null("") for name in rows.column_names})


def _read_submissions(output_directory: Location) -> pa.Table:
    try:
        return read_parquet(get_submitted_labels_location(output_directory))
    except FileNotFoundError:
        labels = Target(output_directory).read_labels()  # release 0.1.0 stored no submissions file
    rows = bind_labels_to_content(output_directory, labels) if labels else create_empty_labels()
    return _append_submission_number(_drop_blank_columns(rows), 1)


def _append_submission_number(rows: pa.Table, number: int) -> pa.Table:
    return rows.replace_schema_metadata().append_column(_SUBMISSION_COLUMN, pa.repeat(number, len(rows)))


def _drop_blank_columns(rows: pa.Table) -> pa.Table:
    return rows.select([name for name in rows.column_names if name in LABEL_COLUMNS or any(rows[name].to_pylist())])


def create_empty_labels() -> pa.Table:
    """Return a table with `LABEL_COLUMNS` and no rows."""
    return pa.schema([(name, pa.string()) for name in LABEL_COLUMNS]).empty_table()


def bind_labels_to_content(output_directory: Location, labels: pa.Table) -> pa.Table:
    """Return the label rows with the current `uri` and `content_hash` of their images.

    A row whose image has been replaced by other content is omitted. A row that matches no image is unchanged.

    Args:
        output_directory: The location of OUT.
        labels: Label rows with the string column `uri`, and optionally `content_hash` ("" where it is unknown).
    """
    features = open_features_table(output_directory)
    uris = resolve_moved_uris(labels["uri"].cast(pa.string()), features).to_pylist()
    has_hashes = "content_hash" in labels.column_names
    stored_hashes = labels["content_hash"].to_pylist() if has_hashes else [""] * len(labels)
    uri_set, hash_set = set(uris), set(stored_hashes)
    hashes_by_uri: dict[str, str | None] = {}
    for _, part in features.iter_parts(["uri", "content_hash"]) if len(labels) else ():
        rows = part.filter(pc.or_(is_in_set(part["uri"], uri_set), is_in_set(part["content_hash"], hash_set)))
        hashes_by_uri.update(zip(rows["uri"].to_pylist(), rows["content_hash"].to_pylist(), strict=True))
    uris_by_hash = {content_hash: uri for uri, content_hash in hashes_by_uri.items()}

    bound_uris, bound_hashes, is_current = [], [], []
    for uri, stored_hash in zip(uris, stored_hashes, strict=True):
        current_hash = hashes_by_uri.get(uri)
        content_hash = stored_hash or current_hash or ""
        bound_uris.append(uri if current_hash == content_hash else uris_by_hash.get(content_hash, uri))
        bound_hashes.append(content_hash)
        is_current.append(current_hash is None or content_hash in uris_by_hash)
    columns = dict(zip(labels.column_names, labels.columns, strict=True))
    columns |= {"uri": pa.array(bound_uris, pa.string()), "content_hash": pa.array(bound_hashes, pa.string())}
    return pa.table(columns).filter(pa.array(is_current, pa.bool_()))

"""`fmlp export`: write the joined table to a file, without replacing anything that is not an earlier export."""

import hashlib
import logging
from contextlib import suppress
from pathlib import PurePosixPath

from pydantic import BaseModel

from fmlp_jobs.commands.export.joined_table import JoinedTable
from fmlp_jobs.commands.export.writers import MAX_XLSX_ROW_COUNT, WRITERS
from fmlp_jobs.config import ExportConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.export import ExportResult
from fmlp_jobs.storage import Location, resolve_location
from fmlp_jobs.storage.formats import read_document, serialize_json

logger = logging.getLogger(__name__)

_TABLE_DIRECTORIES = ("features", "predictions", "metadata", "models", "targets")  # every file in them is read
_RECEIPT_NAME_LENGTH = 16  # hexadecimal digits


class _Receipt(BaseModel, frozen=True):
    """The schema of `exports/<hash>.json`. CSV has no metadata field, so OUT records the exported file's version."""

    file: str
    version: str | None


def export(config: ExportConfig, run: RunContext) -> ExportResult:
    """Write one row for each row of the features table to `config.file`, in the format of its extension.

    Raises:
        UsageError: If there are no features, the format cannot hold them, or the file must not be replaced.
    """
    output_directory, destination = run.output_directory, resolve_location(config.file)
    extension = PurePosixPath(config.file).suffix.lower()
    if extension not in WRITERS:
        raise UsageError(f"FILE {config.file} has no supported extension. Use one of: {', '.join(WRITERS)}.")
    if any((output_directory / name).contains(destination) for name in _TABLE_DIRECTORIES):
        raise UsageError(f"FILE {config.file} is inside one of OUT's tables. Choose another directory.")
    destination_hash = hashlib.sha256(destination.uri.encode()).hexdigest()[:_RECEIPT_NAME_LENGTH]
    receipt_file = output_directory / f"exports/{destination_hash}.json"
    if not config.overwrite:
        _require_replaceable(destination, receipt_file)

    with run.time_stage("join"):
        table = JoinedTable(output_directory, config)
    if extension == ".xlsx" and table.row_count > MAX_XLSX_ROW_COUNT:
        raise UsageError(
            f"The table has {table.row_count:,} rows, but a worksheet holds {MAX_XLSX_ROW_COUNT:,}. "
            "Export it as .csv or .parquet."
        )
    row_count = 0
    with (
        run.time_stage("write"),
        track_progress("Exporting", table.row_count, "rows") as advance_progress,
        destination.open_writer() as file,
        WRITERS[extension](file, table.schema) as write_rows,
    ):
        for rows in table.iter_parts():
            write_rows(rows)
            row_count += len(rows)
            advance_progress(len(rows))
    with suppress(OSError):  # OUT may be read-only; replacing this file then requires --overwrite
        receipt_file.write(serialize_json(_Receipt(file=destination.uri, version=destination.get_version())))

    result = run.record.export = ExportResult(file=destination.uri, row_count=row_count, columns=table.schema.names)
    logger.info(f"Wrote {result.row_count:,} rows and {len(result.columns)} columns to {destination}.")
    for warning in table.warnings:
        logger.warning(warning)
    return result


def _require_replaceable(destination: Location, receipt_file: Location) -> None:
    """Raise UsageError if `destination` exists and is not the version that `receipt_file` records."""
    if version := destination.get_version():
        receipt = read_document(receipt_file, _Receipt)
        if receipt is None or receipt.version != version:
            raise UsageError(
                f"{destination} was not exported from this OUT, or was edited since. "
                "Choose another FILE, or add --overwrite to replace it."
            )

"""A Parquet table stored as numbered part files, each of which is replaced whole and atomically."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import batched

import pyarrow as pa

from fmlp_jobs.storage import Location, get_staging_directory
from fmlp_jobs.storage.formats import read_parquet, serialize_parquet

PART_INDEX_COLUMN = "part_index"

_PART_FILE_PATTERN = re.compile(r"part-(\d{5})\.parquet")
_READER_THREAD_COUNT = 8


class PartitionedTable:
    """A table in the output directory. Its part files are listed once, on first use.

    Args:
        output_directory: The job's OUT.
        name: The table's directory relative to `output_directory`, such as `features`.
    """

    def __init__(self, output_directory: Location, name: str) -> None:
        self.directory = output_directory / name
        self._staging_directory = get_staging_directory(output_directory)

    @cached_property
    def versions(self) -> dict[int, str]:
        """The storage version of each part file, keyed by part index in ascending order."""
        return self._list_versions()

    def read_part(self, part_index: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the `columns` (default: all) of one part. Columns that the part lacks are omitted."""
        return read_parquet(self.get_part_location(part_index), columns)

    def iter_parts(self, columns: Sequence[str] | None = None) -> Iterator[tuple[int, pa.Table]]:
        """Yield `(part_index, rows)` for every part in order, reading a bounded number of parts ahead."""
        with ThreadPoolExecutor(_READER_THREAD_COUNT) as executor:
            for part_indices in batched(sorted(self.versions), _READER_THREAD_COUNT):
                parts = executor.map(lambda part_index: self.read_part(part_index, columns), part_indices)
                yield from zip(part_indices, parts, strict=True)

    def scan(self, columns: Sequence[str]) -> pa.Table | None:
        """Return `columns` of all rows, plus each row's `part_index`, or None if the table has no part."""
        parts = [
            rows.append_column(PART_INDEX_COLUMN, pa.repeat(pa.scalar(part_index, pa.int32()), len(rows)))
            for part_index, rows in self.iter_parts(columns)
        ]
        return pa.concat_tables(parts, promote_options="default") if parts else None

    def write_part(self, part_index: int, rows: pa.Table) -> None:
        """Create or replace one part with `rows`.

        Raises:
            ConflictError: Another writer has changed the part since this object listed or wrote it.
                This fences a run that has lost its lock.
        """
        self.versions[part_index] = self.get_part_location(part_index).write_if_version(
            serialize_parquet(rows), self.versions.get(part_index), self._staging_directory
        )

    def get_part_location(self, part_index: int) -> Location:
        """Return the file of one part, which need not exist."""
        return self.directory / f"part-{part_index:05d}.parquet"

    def _list_versions(self) -> dict[int, str]:
        matches = ((_PART_FILE_PATTERN.fullmatch(entry.path), entry.version) for entry in self.directory.walk())
        return dict(sorted((int(match[1]), version) for match, version in matches if match))

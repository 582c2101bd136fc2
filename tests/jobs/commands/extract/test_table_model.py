"""Random sequences of edits and failures, compared with a model of the table: no `ok` row is lost or duplicated."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs.commands.extract import moves, plan, processing
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables import features
from fmlp_jobs.tables.corrections import CorrectionStore
from fmlp_jobs.tables.features import compute_content_hash, open_features_table
from fmlp_jobs.tables.partitioned import PartitionedTable
from tests.support.simulated_extraction import (
    DAMAGED_PREFIX,
    read_rows,
    simulate_extraction,
    simulate_mask,
    write_files,
)

# These files never change, so a move of SOURCE is always detected.
STABLE_PATHS = [f"stable_{index}.jpg" for index in range(5)]
PATHS = ["a.jpg", "b.jpg", "mount/c.jpg", "mount/d.jpg"]
path_strategy = st.sampled_from(PATHS)


class RowResults(NamedTuple):
    content_hash: str
    mask: bytes


class SimulatedKillError(Exception):
    pass


def get_results(row):
    return None if row is None or row["error"] else RowResults(row["content_hash"], row["mask"])


class TableMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.resources = ExitStack()
        self.root = Path(self.resources.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.resources.enter_context(mock.patch.object(features, "ROWS_PER_PART", 5))
        self.resources.enter_context(mock.patch.object(moves, "SAMPLE_SIZE", 4))
        self.source, self.output_directory = self.root / "source", self.root / "out"
        self.store = CorrectionStore(resolve_location(str(self.output_directory)))
        self.serial_numbers = count(1000)
        self.weights, self.measure_version = b"weights", 1
        self.contents, self.given_masks, self.corrected_masks, self.excluded_hashes = {}, {}, {}, set()
        self.is_mounted, self.is_move_pending = True, False
        self.expected_results = {}  # the model: the results that the table must have for each path
        self.up_to_date_use_masks = None  # the `use_masks` of the last run, if only moves have happened since

    def teardown(self):
        self.resources.close()

    def get_file(self, path):
        return (self.source if self.is_mounted or not path.startswith("mount/") else self.root / "away") / path

    def create_content(self, prefix=b"regular"):
        self.up_to_date_use_masks = None
        return b"%s %d" % (prefix, next(self.serial_numbers))

    def write_file(self, file, content):
        write_files(file.parent, {file.name: content})
        os.utime(file, (0, next(self.serial_numbers)))

    @initialize()
    def create_table(self):
        for path in STABLE_PATHS + PATHS[1:]:
            self.write_image(path, is_damaged=False)
        self.write_mask(STABLE_PATHS[0])
        self.run(use_masks=False, failing_paths=set())

    @rule(path=path_strategy, is_damaged=st.sampled_from([False, False, True]))
    def write_image(self, path, is_damaged):
        self.contents[path] = self.create_content(DAMAGED_PREFIX if is_damaged else b"regular")
        self.write_file(self.get_file(path), self.contents[path])

    @rule(path=path_strategy)
    def touch_image(self, path):
        if path in self.contents:
            self.write_file(self.get_file(path), self.contents[path])
            self.up_to_date_use_masks = None

    @rule(path=path_strategy)
    def write_mask(self, path):
        self.given_masks[path] = self.create_content()
        self.write_file(self.root / "masks" / path.replace(".jpg", "_mask.png"), self.given_masks[path])

    @rule(path=path_strategy, is_corrected=st.booleans(), is_excluded=st.booleans())
    def edit_corrections(self, path, is_corrected, is_excluded):
        content_hash, mask = compute_content_hash(self.contents.get(path, b"")), self.create_content()
        self.store.set_excluded(content_hash, path, is_excluded)
        (self.excluded_hashes.add if is_excluded else self.excluded_hashes.discard)(content_hash)
        if is_corrected:
            self.store.save_mask(content_hash, path, mask)
            self.corrected_masks[content_hash] = mask
        else:
            self.store.revert_mask(content_hash)
            self.corrected_masks.pop(content_hash, None)

    @rule()
    def toggle_mount(self):
        directories = [self.source / "mount", self.root / "away/mount"]
        os.renames(*(directories if self.is_mounted else reversed(directories)))
        self.is_mounted, self.up_to_date_use_masks = not self.is_mounted, None

    @precondition(lambda self: not self.is_move_pending)
    @rule(copy_function=st.sampled_from([shutil.copy2, shutil.copyfile]))
    def move_source(self, copy_function):
        new_source = self.root / f"source_{next(self.serial_numbers)}"
        shutil.copytree(self.source, new_source, copy_function=copy_function)
        shutil.rmtree(self.source)
        self.source, self.is_move_pending = new_source, True

    @rule(has_new_segmenter=st.booleans())
    def upgrade_version(self, has_new_segmenter):
        self.measure_version += 1
        new_weights = self.create_content()
        self.weights = new_weights if has_new_segmenter else self.weights
        table = open_features_table(resolve_location(str(self.output_directory)))
        for part_index, part in table.iter_parts():
            table.write_part(part_index, part.select([name for name in part.column_names if name != "convexity"]))

    @rule(use_masks=st.booleans(), failing_paths=st.just(set()) | st.sets(path_strategy, max_size=3))
    def run(self, use_masks, failing_paths):
        result = self.run_extraction(use_masks, failing_paths)
        if self.up_to_date_use_masks == use_masks:
            assert result["processed"] == 0
        self.up_to_date_use_masks, self.is_move_pending = None if failing_paths else use_masks, False

        rows, visible_paths = read_rows(self.output_directory), self.list_visible_paths()
        present_uris = {uri for uri, row in rows.items() if row["status"] != "missing"}
        assert present_uris <= {str(self.source / path) for path in visible_paths}
        for path in visible_paths - failing_paths:
            row, results = rows[str(self.source / path)], self.predict_results(path, use_masks)
            assert get_results(row) == results
            is_excluded = row["content_hash"] in self.excluded_hashes
            assert row["status"] == ("excluded" if is_excluded else "ok" if results else "error")
            assert not results or (row["measure_version"], row["retry"]) == (self.measure_version, False)
            self.expected_results[path] = results
        self.check_no_results_are_lost(rows)

    @rule(use_masks=st.booleans(), write_count=st.integers(0, 3))
    def kill_run(self, use_masks, write_count):
        write_part, write_indices = PartitionedTable.write_part, count()

        def write_part_until_killed(*arguments):
            if next(write_indices) >= write_count:
                raise SimulatedKillError
            write_part(*arguments)

        with suppress(SimulatedKillError), mock.patch.object(PartitionedTable, "write_part", write_part_until_killed):
            self.run_extraction(use_masks, failing_paths=set())
        rows = read_rows(self.output_directory)
        for path in self.list_visible_paths():
            row, results = rows.get(str(self.source / path)), self.predict_results(path, use_masks)
            if row and row["content_hash"] == compute_content_hash(self.contents[path]) and get_results(row) == results:
                self.expected_results[path] = results
        self.check_no_results_are_lost(rows)
        self.up_to_date_use_masks = None
        if self.is_move_pending:
            self.run(use_masks, failing_paths=set())

    def run_extraction(self, use_masks, failing_paths):
        failures = {str(self.source / path): ErrorKind.UNREADABLE for path in failing_paths}
        with (
            mock.patch.object(plan, "MEASURE_VERSION", self.measure_version),
            mock.patch.object(processing, "MEASURE_VERSION", self.measure_version),
        ):
            masks = self.root / "masks" if use_masks else None
            return simulate_extraction(
                self.source, self.output_directory, weights=self.weights, failures=failures.get, masks=masks
            )

    def list_visible_paths(self):
        return {path for path in self.contents if self.is_mounted or not path.startswith("mount/")}

    def predict_results(self, path, use_masks):
        """Return the results of `path` after a run that can read it, or None for an error row."""
        content = self.contents[path]
        content_hash, stored_results = compute_content_hash(content), self.expected_results.get(path)
        if content.startswith(DAMAGED_PREFIX):
            return None
        default_mask = self.given_masks.get(path) if use_masks else simulate_mask(content, self.weights)
        if mask := self.corrected_masks.get(content_hash, default_mask):
            return RowResults(content_hash, mask)
        return stored_results if stored_results and stored_results.content_hash == content_hash else None

    def check_no_results_are_lost(self, rows):
        assert set(filter(None, self.expected_results.values())) <= set(map(get_results, rows.values()))


@pytest.mark.parametrize("example_count", [12, pytest.param(100, marks=pytest.mark.slow)])
def test_ok_rows_are_never_lost_or_duplicated(example_count):
    options = settings(max_examples=example_count, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(TableMachine, settings=options)

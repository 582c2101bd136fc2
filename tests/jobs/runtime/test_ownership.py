"""Commands never overwrite a file in the output directory that fmlp did not write."""

import re
import shutil

import pyarrow as pa
import pytest

import fmlp_jobs
from fmlp_jobs import UsageError
from fmlp_jobs.config import ExtractConfig, SegmenterEvaluateConfig, SegmenterTrainConfig
from fmlp_jobs.runtime.context import open_run
from fmlp_jobs.runtime.ownership import get_output_layout
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.formats import serialize_json, serialize_parquet
from tests.support.paths import REPOSITORY_ROOT

FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests/stored/format-1"
THIRD_PARTY_CONTENT = b'{"format": "another program"}'
CONFIG_FACTORIES = {
    "extract": lambda out: ExtractConfig(source="images", out=out),
    "segmenter train": lambda out: SegmenterTrainConfig(images="images", masks="masks", out=out),
    "segmenter evaluate": lambda out: SegmenterEvaluateConfig(images="images", masks="masks", out=out),
}


def run_empty_command(command, output_uri):
    with open_run(CONFIG_FACTORIES[command](str(output_uri))) as run:
        run.acquire_lock()


def write_third_party_files(output_uri, *paths):
    directory = resolve_location(str(output_uri))
    for path in paths:
        (directory / path).write(THIRD_PARTY_CONTENT)
    return directory


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("extract", "reports/index.html"),
        ("extract", "targets/melanoma/reports/index.html"),
        ("extract", "reports/paper/index.html"),
        ("extract", "models/current.json"),
        ("extract", "features/part-00000.parquet"),
        ("extract", "lock.json"),
        ("segmenter train", "checkpoint.safetensors"),
        ("segmenter train", "training.json"),
        ("segmenter evaluate", "summary.json"),
        ("segmenter evaluate", "scores.parquet"),
    ],
)
def test_error_names_third_party_file_and_nothing_is_written(output_uri, command, path):
    directory = write_third_party_files(output_uri, path, "runs/tensorboard/events.json")
    entries = set(directory.walk())
    with pytest.raises(UsageError, match=f"contains {path}, which fmlp would overwrite"):
        run_empty_command(command, output_uri)
    assert set(directory.walk()) == entries


def test_demo_and_report_do_not_modify_third_party_page(tmp_path):
    write_third_party_files(tmp_path, "reports/index.html", "runs/1.json", "features/notes.txt")
    with pytest.raises(UsageError, match=r"reports/index\.html"):
        fmlp_jobs.demo(tmp_path)
    with pytest.raises(UsageError, match="contains no results"):
        fmlp_jobs.report(tmp_path)
    assert (tmp_path / "reports/index.html").read_bytes() == THIRD_PARTY_CONTENT


def test_directory_with_unrelated_files_is_accepted_as_output_directory(tmp_path):
    write_third_party_files(tmp_path, "reports/paper.pdf", "models/resnet.pt", "summary.json", "labels", "runs/1.json")
    run_empty_command("extract", tmp_path)
    (tmp_path / "reports/index.html").write_text("written by fmlp")
    run_empty_command("extract", tmp_path)
    with pytest.raises(UsageError, match=r"summary\.json"):
        run_empty_command("segmenter evaluate", tmp_path)


def test_segmenter_commands_replace_only_their_own_files(tmp_path):
    write_third_party_files(tmp_path, "reports/index.html")
    run_empty_command("segmenter train", tmp_path)
    (tmp_path / "training.json").write_bytes(serialize_json({}))
    (tmp_path / "scores.parquet").write_bytes(serialize_parquet(pa.table({"jaccard": [1.0]})))
    write_third_party_files(tmp_path, "segmenter.safetensors", "worst.jpg")

    run_empty_command("segmenter train", tmp_path)
    run_empty_command("segmenter evaluate", tmp_path)
    with pytest.raises(UsageError, match=r"reports/index\.html"):
        run_empty_command("extract", tmp_path)


def test_output_directory_without_run_records_is_recognized(tmp_path):
    shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "out", ignore=shutil.ignore_patterns("runs", "models"))
    run_empty_command("extract", tmp_path / "out")
    assert len(list((tmp_path / "out/runs").glob("*.json"))) == 1


def test_layout_lists_every_fixed_name_that_the_demo_writes(demo_run):
    directory = resolve_location(str(demo_run.output_directory))
    # Generated files are only written if they are absent. The other paths contain a hash or a run id.
    exempt_pattern = re.compile(r"^(generated|runs|\.staging)/|[0-9a-f]{12}")
    fixed_paths = {entry.path for entry in directory.walk() if not exempt_pattern.search(entry.path)}
    assert fixed_paths == set(get_output_layout("demo").find_files(directory))

"""`fmlp export`, on tables that are written directly and on a stored OUT of release 0.1.0."""

import csv
import shutil

import duckdb
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fmlp_jobs
from fmlp_jobs import UsageError
from fmlp_jobs.commands.export import command
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.predictions import open_predictions_table
from tests.support.feature_tables import generate_feature_rows, write_features
from tests.support.paths import REPOSITORY_ROOT

METADATA = """image,age,code,status,=Note,mm_per_pixel
lesion_4,-3,007,done,=1+1,0.5
lesion_0,n/a,12,,@home,0.25
"""


@pytest.fixture
def output_directory(tmp_path):
    """Five rows in two parts. The target `melanoma` has scored the first part only, in another order."""
    rows = generate_feature_rows(5, status=["ok", "ok", "missing", "error", "ok"], diameter_px=100.0)
    write_features(tmp_path / "out", rows, rows_per_part=3)
    scores = pa.table({"image_id": ["lesion_1", "lesion_0"], "uri": rows["uri"].take([1, 0]), "p_positive": [0.9, 0.1]})
    target = Target(resolve_location(str(tmp_path / "out")), "melanoma")
    open_predictions_table(target).write_part(0, scores)
    (tmp_path / "metadata.csv").write_text(METADATA)
    return tmp_path / "out"


def export_with_metadata(output_directory, file_name):
    path = output_directory.parent / file_name
    record = fmlp_jobs.export(output_directory, path, metadata=output_directory.parent / "metadata.csv")
    assert record["export"]["row_count"] == 5
    return path


def test_parquet_joins_scores_and_typed_metadata(output_directory):
    table = pq.read_table(export_with_metadata(output_directory, "table.parquet"))
    expected_columns = {
        "image_id": [f"lesion_{index}" for index in range(5)],
        "status": ["ok", "ok", "missing", "error", "ok"],
        "melanoma_p_positive": [0.1, 0.9, None, None, None],
        "age": [None, None, None, None, -3],
        "code": ["12", None, None, None, "007"],
        "metadata_status": [None, None, None, None, "done"],
        "=note": ["@home", None, None, None, "=1+1"],
        "diameter_mm": [25, None, None, None, 50],
    }
    assert table.select(list(expected_columns)).to_pydict() == expected_columns
    assert table["convexity"].equals(generate_feature_rows(5)["convexity"])


def test_stale_scores_are_reported(output_directory, caplog):
    export_with_metadata(output_directory, "table.csv")
    assert "changed since melanoma was scored" in caplog.text


def test_csv_escapes_formulas_but_not_numbers(output_directory):
    with export_with_metadata(output_directory, "table.CSV").open() as file:
        *_, last_row = csv.DictReader(file)
    assert (last_row["'=note"], last_row["age"], last_row["code"]) == ("'=1+1", "-3", "007")


def test_xlsx_stores_text_as_text(output_directory):
    header, *rows = openpyxl.load_workbook(export_with_metadata(output_directory, "table.xlsx")).active.rows
    cells = {name.value: (cell.value, cell.data_type) for name, cell in zip(header, rows[-1], strict=True)}
    assert len(rows) == 5
    assert [cells[name] for name in ("=note", "code", "age")] == [("=1+1", "s"), ("007", "s"), (-3, "n")]
    assert {cell.data_type for cell in header} == {"s"}


@pytest.mark.parametrize("has_moved", [False, True])
def test_export_of_stored_format_equals_an_independent_join(tmp_path, has_moved):
    directory = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")
    expected_rows = duckdb.sql(f"""
        select f.image_id, f.convexity, p.p_irregular, p.label, l.label as true_label, h.p as p_heldout
        from '{directory}/features/*.parquet' f left join '{directory}/predictions/*.parquet' p using (uri)
        left join '{directory}/reports/labels.parquet' l using (uri)
        left join '{directory}/reports/heldout.parquet' h using (uri) order by 1
    """).df()
    assert expected_rows["true_label"].notna().any()
    if has_moved:
        for path in (directory / "features/part-00000.parquet", directory / "predictions/part-00000.parquet"):
            table = pq.read_table(path)
            uris = pa.array(f"/moved/{uri.rpartition('/')[2]}" for uri in table["uri"].to_pylist())
            pq.write_table(table.set_column(table.column_names.index("uri"), "uri", uris), path)

    fmlp_jobs.export(directory, tmp_path / "table.csv")
    rows = pd.read_csv(tmp_path / "table.csv").sort_values("image_id", ignore_index=True)
    pd.testing.assert_frame_equal(rows[expected_rows.columns], expected_rows, check_dtype=False)


def test_only_an_unmodified_export_is_replaced_without_overwrite(output_directory, output_uri):
    destination = resolve_location(f"{output_uri}-exports/table.csv")
    for _ in range(2):
        fmlp_jobs.export(output_directory, destination.uri)
    exported_content = destination.read()
    destination.write(exported_content + b"my notes")
    with pytest.raises(UsageError, match=r"edited since.*--overwrite"):
        fmlp_jobs.export(output_directory, destination.uri)
    assert destination.read().endswith(b"my notes")

    fmlp_jobs.export(output_directory, destination.uri, overwrite=True)
    assert destination.read() == exported_content


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [
        ("metadata.csv", "not exported from this OUT"),
        ("table.json", "Use one of: .csv, .parquet, .xlsx"),
        ("out/features/table.parquet", "inside one of OUT's tables"),
        ("table.xlsx", "5 rows, but a worksheet holds 4"),
    ],
)
def test_invalid_destination_raises_usage_error(output_directory, monkeypatch, file_name, expected_message):
    monkeypatch.setattr(command, "MAX_XLSX_ROW_COUNT", 4)
    with pytest.raises(UsageError, match=expected_message):
        fmlp_jobs.export(output_directory, output_directory.parent / file_name)
    assert sorted(path.name for path in output_directory.parent.iterdir()) == ["metadata.csv", "out"]

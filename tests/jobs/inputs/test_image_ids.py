import pyarrow as pa
import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.inputs.image_ids import find_id_column, normalize_image_ids
from fmlp_jobs.inputs.table_reader import InputTable

NUMERIC_IDS = pa.chunked_array([["0", "1", "2"]])
NAMED_IDS = pa.chunked_array([["photo1", "photo2", "scope1", "scope2"]])


def build_input_table(**columns):
    return InputTable("table", pa.table(columns))


def test_normalization_removes_only_directory_extension_case_and_number_format():
    image_ids = pa.array(["C:\\scans\\A.tiff", "x/a.b", "B_downsampled.jpg", "jpg", "007", "7.0", "7.05", "a07"])
    assert normalize_image_ids(image_ids).to_pylist() == ["a", "a.b", "b", "jpg", "7", "7", "7.05", "a07"]


def test_composed_and_decomposed_unicode_ids_are_equal():
    decomposed_id, composed_id = normalize_image_ids(pa.array(["E\u0301.jpg", "\u00e9"])).to_pylist()
    assert decomposed_id == composed_id


@pytest.mark.parametrize(("index_column", "extension"), [("id", ".jpg"), ("column_1", "")])
def test_row_numbers_are_not_selected_as_numeric_image_ids(index_column, extension):
    input_table = build_input_table(
        **{index_column: ["0", "1", "2"]}, photo=[f"{number}{extension}" for number in "210"]
    )
    assert find_id_column(input_table, NUMERIC_IDS) == "photo"


@pytest.mark.parametrize(
    ("columns", "known_ids"),
    [
        ({"id": ["0", "1", "2"], "photo": ["2", "1", "0"]}, NUMERIC_IDS),
        ({"clinic": ["photo1.jpg", "photo2.jpg"], "derm": ["scope1.jpg", "scope2.jpg"]}, NAMED_IDS),
        ({"clinic": ["clinic/1.jpg", "clinic/2.jpg"], "derm": ["derm/1.jpg", "derm/2.jpg"]}, NUMERIC_IDS),
        ({"image": ["photo1", "photo2"], "file": ["scope1", "scope2"]}, NAMED_IDS),
    ],
)
def test_two_columns_that_name_different_images_require_id_column(columns, known_ids):
    first_name, second_name = columns
    with pytest.raises(UsageError, match=f"{first_name} or {second_name} could hold the image ids.*--id-column"):
        find_id_column(build_input_table(**columns), known_ids)
    assert find_id_column(build_input_table(**columns), known_ids, second_name.upper()) == second_name


def test_two_columns_that_name_the_same_images_are_not_ambiguous():
    input_table = build_input_table(name=["scope1", "scope2"], location=["a/scope1.jpg", "a/scope2.jpg"])
    assert find_id_column(input_table, NAMED_IDS) == "name"


def test_conventional_column_that_names_no_image_is_skipped():
    assert find_id_column(build_input_table(image_id=["17", "18"], scan=["scope1", "scope2"]), NAMED_IDS) == "scan"

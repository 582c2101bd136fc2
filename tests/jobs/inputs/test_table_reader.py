import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from fmlp_jobs import UsageError
from fmlp_jobs.inputs.image_ids import find_id_column, normalize_image_ids
from fmlp_jobs.inputs.table_reader import read_input_table

KNOWN_IDS = pa.chunked_array([["a1", "b2", "ISIC_01"]])


def parse_table(directory, content):
    path = directory / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_input_table(str(path), "table")


def read_image_ids(input_table, known_ids):
    return normalize_image_ids(input_table.get_column(find_id_column(input_table, known_ids)))


def write_workbook(path, **rows_by_sheet):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 1, row)
    return str(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ascii_row_count", [0, 3000])
def test_encodings_give_the_same_text(tmp_path, encoding, ascii_row_count):
    text = "image;Größe\r\n" + "a;b\r\n" * ascii_row_count + "a1;Müller\r\nb2;€ ± °\r\n"
    assert parse_table(tmp_path, text.encode(encoding)).get_column("Größe")[-2:].to_pylist() == ["Müller", "€ ± °"]


def test_valid_utf8_is_never_read_as_windows_1252(tmp_path):
    text = "image,skin_type\n" + "a,\N{MINUS SIGN}1\nb,5\n" * 6
    assert parse_table(tmp_path, text).get_column("skin_type")[0].as_py() == "\N{MINUS SIGN}1"


def test_workbook_is_read_from_the_sheet_that_lists_images(tmp_path):
    rows = [["Study 7"], [], ["Image", "Age", "Biopsy"], ["007", 55, True], [], [8, 0.1 + 0.2, None]]
    path = write_workbook(tmp_path / "table.xlsx", legend=[["0", "no"]] * 9, data=rows, empty=[])
    expected_cells = {"image": ["007", "8"], "age": ["55", "0.3"], "biopsy": ["True", ""]}
    assert read_input_table(path, "table").table.to_pydict() == expected_cells


def test_merged_cell_applies_to_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["image", "a", "b", "c"])
        sheet.write("B1", "patient")
        sheet.merge_range("B2:B3", "p1")
    assert read_input_table(str(tmp_path / "table.xlsx"), "table").get_column("patient").to_pylist() == ["p1", "p1", ""]


def test_two_sheets_that_list_images_raise_usage_error(tmp_path):
    rows = [["image", "label"], ["a", "x"]]
    with pytest.raises(UsageError, match="several sheets that list images: train, test"):
        read_input_table(write_workbook(tmp_path / "table.xlsx", train=rows, test=rows), "table")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("image_id,label\na1,x\nb2,y", id="plain"),
        pytest.param("\ufeffImage ID;LABEL\r\nA1;x\r\n;\r\nb2; y \r\n;\r\n", id="semicolons-and-blank-rows"),
        pytest.param("Borders, second round\n\nimage_id\tlabel\t\na1\tx\t\nb2\ty\t\n", id="tabs-below-title"),
        pytest.param('sep=|\n"label"|"isic_id"\n"x"|"a1.JPG"\n"y"|"b2_downsampled"\n', id="pipes-and-file-names"),
        pytest.param('Exported,2020\nimage_id,label,note\ra1,x\rb2,y,"fine, really"\r', id="short-rows"),
        pytest.param("image_id,label\na1,x\n\ufeffimage_id,label\nb2,y\n", id="concatenated-files"),
        pytest.param(",photo,label\n0,a1,x\n1,b2,y\n", id="index-column"),
    ],
)
def test_csv_dialects_parse_to_the_same_table(tmp_path, text):
    input_table = parse_table(tmp_path, text)
    assert read_image_ids(input_table, KNOWN_IDS).to_pylist() == ["a1", "b2"]
    assert input_table.get_column("Label").to_pylist() == ["x", "y"]


def test_first_row_is_data_when_there_is_no_header(tmp_path):
    input_table = parse_table(tmp_path, "malignant,ISIC_01\nbenign,ISIC_02\nbenign,ISIC_03\n")
    assert not input_table.has_header
    assert read_image_ids(input_table, KNOWN_IDS).to_pylist() == ["isic_01", "isic_02", "isic_03"]


@pytest.mark.parametrize("text", ["a1.jpg\nback\n", "name\na1.jpg\nback\n"])
def test_first_row_that_names_a_known_image_is_data(tmp_path, text):
    (tmp_path / "list.txt").write_text(text)
    input_table = read_input_table(str(tmp_path / "list.txt"), "list", known_ids=KNOWN_IDS)
    assert input_table.table.column(0).to_pylist() == ["a1.jpg", "back"]


def test_parquet_is_read_as_strings_with_only_id_and_requested_columns(tmp_path):
    table = pa.table({"tags": [[1], []], "ISIC_ID": ["a", "b"], "Flag": [1.0, None], "other": [1, 2]})
    pq.write_table(table, tmp_path / "labels")
    input_table = read_input_table(str(tmp_path / "labels"), "table", columns=["flag"])
    assert input_table.table.to_pydict() == {"isic_id": ["a", "b"], "flag": ["1", ""]}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no rows"),
        ("image_id,label\n", "no rows"),
        ("image_id,label\na,1\nb,0,5\n", "Row 3 .* has 3 cells"),
        ('image_id,label\na,"x\nb,y\n', "malformed"),
        ("image_id,grade\na,1\n", "no column label. Its columns are: image_id, grade"),
        ("image_id,label,Label\na,1,0\n", "no column label. Its columns are: image_id, label_1, label_2"),
        ("image_id,label\na,1\n".encode("utf-32"), "not UTF-8, UTF-16 or Windows-1252"),
        (b"PK\x03\x04 truncated", "malformed"),
        (b"PAR1 truncated", "malformed"),
    ],
)
def test_invalid_table_raises_usage_error(tmp_path, content, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_table(tmp_path, content).get_column("label")

import csv

from hypothesis import given
from hypothesis import strategies as st

from fmlp_jobs.inputs.spreadsheet import escape_cell
from fmlp_jobs.inputs.table_reader import read_input_table


@given(st.text("=+-@'\",;\t\r\n <>é1", min_size=1, max_size=6))
def test_escaped_cell_is_not_a_formula_and_round_trips(tmp_path_factory, text):
    assert escape_cell(text)[0] not in "=+-@\t\r"
    path = tmp_path_factory.mktemp("escaped") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image_id", "label"), (escape_cell(text), "x")])
    assert read_input_table(str(path), "table").get_column("image_id").to_pylist() == [text.strip()]

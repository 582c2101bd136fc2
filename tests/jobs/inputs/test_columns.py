import numpy as np
import pyarrow as pa
import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.inputs.column_names import normalize_name
from fmlp_jobs.inputs.columns import ImageColumns


def build_columns(name, cells):
    return ImageColumns.from_table(pa.table({normalize_name(name): cells}))


@pytest.mark.parametrize(
    ("header", "cells", "attribute", "expected_values"),
    [
        (
            "Patient No.",
            ["Müller", "MÖLLER", "-1", "N/A", "0", "7.0"],
            "patient",
            ["müller", "möller", "", "", "0", "7"],
        ),
        ("PatientID", ["a", "None", None], "patient", ["a", "", ""]),
        ("Lesion #", ["L1", "unknown"], "lesion", ["l1", ""]),
        ("fitspatrick", ["-1", "5.0", "II", "Type IV", "0"], "skin_type", ["", "5", "2", "4", ""]),
        ("Gender", ["M", "female", "UNK"], "sex", ["male", "female", ""]),
        ("localization", ["Lower extremity", "unknown"], "site", ["lower extremity", ""]),
    ],
)
def test_column_aliases_and_missing_value_codes_are_recognized(header, cells, attribute, expected_values):
    columns = build_columns(header, cells)
    assert columns.get_attributes()[attribute].to_pylist() == expected_values
    assert columns.get_text(attribute).to_pylist() == expected_values


def test_numbers_accept_decimal_commas_booleans_and_unknown_values():
    numbers = build_columns("x", ["-1", "2,5", "1e3", "0,125", "Yes", "n/a", None]).get_numbers("X")
    np.testing.assert_array_equal(numbers, [-1, 2.5, 1000, 0.125, 1, np.nan, np.nan])


def test_notations_of_negative_numbers_are_equal():
    assert build_columns("x", ["-1.5", "\N{MINUS SIGN}1.5", "(1.5)", "1,5-"]).get_numbers("x").tolist() == [-1.5] * 4


@pytest.mark.parametrize("cell", ["old", "1,234", "85+"])
def test_text_or_ambiguous_number_raises_usage_error(cell):
    with pytest.raises(UsageError, match=f"Column age contains '{cell[:2]}"):
        build_columns("age", ["30", cell]).get_numbers("age")


def test_unknown_value_equals_only_cells_that_contain_it():
    assert build_columns("x", ["Unknown", "", None, "n/a"]).is_equal("x", "unknown").tolist() == [True] + [False] * 3

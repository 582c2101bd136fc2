"""Escaping of CSV cells that a spreadsheet program would evaluate as formulas."""

import re

import pyarrow as pa
import pyarrow.compute as pc

# The apostrophe is the escape character, so it is escaped too.
_ESCAPED_PREFIX_PATTERN = r"[=+\-@\t\r']"


def escape_cell(text: str) -> str:
    """Return `text`, prefixed with an apostrophe if a spreadsheet program would evaluate it as a formula.

    >>> escape_cell("=1+1")
    "'=1+1"
    """
    return f"'{text}" if re.match(_ESCAPED_PREFIX_PATTERN, text) else text


def escape_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `cells` with `escape_cell` applied to each."""
    return pc.replace_substring_regex(cells, f"^({_ESCAPED_PREFIX_PATTERN})", r"'\1")


def unescape_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `cells` without the apostrophes that `escape_cell` adds."""
    return pc.replace_substring_regex(cells, f"^'({_ESCAPED_PREFIX_PATTERN})", r"\1")

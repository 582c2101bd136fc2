"""The splitting of work into Ray Data blocks."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fmlp_jobs.commands.extract.blocks import (
    MAX_BLOCK_BYTES,
    MAX_BLOCK_ROWS,
    MAX_BLOCK_SCALE,
    MIN_BLOCK_ROWS,
    split_into_blocks,
)


@given(st.lists(st.sampled_from([0, 10**4, 10**7, 10**9]), min_size=1, max_size=300), st.integers(1, 64))
def test_blocks_contain_all_rows_in_order_within_the_byte_limit(file_sizes, cpu_count):
    blocks = [block["size"].to_pylist() for block in split_into_blocks(pa.table({"size": file_sizes}), cpu_count)]
    assert [size for block in blocks for size in block] == file_sizes
    assert all(block and sum(block[1:]) <= MAX_BLOCK_BYTES for block in blocks)


def test_block_row_counts_decrease_from_maximum_to_minimum():
    row_counts = [len(block) for block in split_into_blocks(pa.table({"size": [1] * 5000}), cpu_count=2)]
    assert row_counts == sorted(row_counts, reverse=True)
    assert (row_counts[0], row_counts[-2]) == (MAX_BLOCK_ROWS, MIN_BLOCK_ROWS)


def test_large_job_has_larger_blocks():
    blocks = split_into_blocks(pa.table({"size": np.full(500_000, 2_500_000)}), cpu_count=2)
    assert len(blocks[0]) == MAX_BLOCK_SCALE * MAX_BLOCK_ROWS

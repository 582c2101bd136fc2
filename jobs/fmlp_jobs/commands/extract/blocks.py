"""Split a chunk of work into Ray Data blocks. Ray's block sizing uses the size of the rows, not of the image files."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

MAX_BLOCK_ROWS = 128  # before scaling by up to `MAX_BLOCK_SCALE`
MIN_BLOCK_ROWS = 4  # unless `MAX_BLOCK_BYTES` or `max_rows` is reached first
MAX_BLOCK_BYTES = 64_000_000  # total file size, excluding the first file, so that a larger file still fits

# The driver's overhead is per block, so a large job multiplies the row limit by `scale` and the byte limit by `scale²`.
MAX_BLOCK_SCALE = 8
_UNSCALED_BLOCK_COUNT = 400

_MIN_REMAINING_BLOCKS_PER_CPU = 4


def split_into_blocks(work: pa.Table, cpu_count: int, max_rows: int | None = None) -> list[pa.Table]:
    """Split `work` into consecutive blocks, which shrink towards the end to balance the load across the CPUs.

    Args:
        work: One row per image, with the file size in the `size` column.
        cpu_count: The number of CPUs that process the blocks; at least 1.
        max_rows: The row limit of a block. Defaults to a multiple of `MAX_BLOCK_ROWS`.
    """
    cumulative_bytes = work["size"].to_numpy().cumsum()
    scale = int(np.clip(len(work) // (_UNSCALED_BLOCK_COUNT * MAX_BLOCK_ROWS), 1, MAX_BLOCK_SCALE))
    max_rows, max_bytes = max_rows or scale * MAX_BLOCK_ROWS, scale**2 * MAX_BLOCK_BYTES
    boundaries = [0]
    while (start := boundaries[-1]) < len(work):
        balanced_row_count = max(MIN_BLOCK_ROWS, (len(work) - start) // (_MIN_REMAINING_BLOCKS_PER_CPU * cpu_count))
        end_by_rows = start + min(max_rows, balanced_row_count)
        end_by_bytes = int(np.searchsorted(cumulative_bytes, cumulative_bytes[start] + max_bytes, side="right"))
        boundaries.append(min(end_by_rows, end_by_bytes))
    # `take` copies the rows, whereas a slice would keep the buffers of the whole chunk.
    return [work.take(np.arange(start, end)) for start, end in pairwise(boundaries)]

"""The corrected masks and exclusions that a run applies, as lookups by `content_hash`."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.tables.columns import to_boolean_mask
from fmlp_jobs.tables.features import compute_content_hash


class Corrections:
    """A snapshot of a `CorrectionStore`. Each method returns one element for each of its `content_hashes`.

    Args:
        masks: The packed corrected masks, keyed by `content_hash`.
        excluded_hashes: The `content_hash` of each excluded image.
    """

    def __init__(self, masks: Mapping[str, bytes], excluded_hashes: Collection[str]) -> None:
        self.mask_count, self.exclusion_count = len(masks), len(excluded_hashes)
        self._corrected_hashes = pa.array(list(masks), pa.large_string())
        self._masks = pa.array(list(masks.values()), pa.binary())
        self._mask_hashes = pa.array(list(map(compute_content_hash, masks.values())), pa.large_string())
        self._excluded_hashes = pa.array(list(excluded_hashes), pa.large_string())

    def get_masks(self, content_hashes: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return the corrected masks, or null."""
        return self._masks.take(self._find_mask_indices(content_hashes))

    def get_mask_hashes(self, content_hashes: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return the expected values of the `correction` column: the hashes of the corrected masks, or null."""
        return self._mask_hashes.take(self._find_mask_indices(content_hashes))

    def find_excluded(self, content_hashes: pa.ChunkedArray) -> np.ndarray:
        """Return a boolean mask of the excluded images."""
        return to_boolean_mask(pc.is_in(content_hashes.cast(pa.large_string()), self._excluded_hashes))

    def _find_mask_indices(self, content_hashes: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.index_in(content_hashes.cast(pa.large_string()), self._corrected_hashes)

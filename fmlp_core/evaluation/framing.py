"""The inputs of the framing control, which describe how a lesion was photographed and exclude its appearance."""

from collections.abc import Mapping

import numpy as np

from fmlp_core.model.inputs import build_input_matrix

AREA_MEASURE = "area_fraction"
_FLAG_COLUMNS = ("touches_frame", "several_components", "tiny", "low_confidence")
FRAMING_COLUMNS = (AREA_MEASURE, "width", "height", *_FLAG_COLUMNS)

_MAX_RESOLUTION_INDICATORS = 8


def build_framing_inputs(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the control's unscaled inputs (lesions × inputs) from the `FRAMING_COLUMNS` in `columns`.

    They are the lesion's relative area, the flags, the image's size and aspect ratio, and an indicator for each of the
    most frequent resolutions, which often identifies a camera.
    """
    log_sizes = np.log(np.column_stack([columns["width"], columns["height"]]))
    _, resolution_indices, resolution_counts = np.unique(
        np.nan_to_num(log_sizes), axis=0, return_inverse=True, return_counts=True
    )
    top_resolution_indices = np.argsort(-resolution_counts, kind="stable")[:_MAX_RESOLUTION_INDICATORS]
    return np.column_stack(
        [
            build_input_matrix(columns, (AREA_MEASURE, *_FLAG_COLUMNS)),
            log_sizes.sum(axis=1),
            np.diff(log_sizes),
            resolution_indices[:, np.newaxis] == top_resolution_indices,
        ]
    )

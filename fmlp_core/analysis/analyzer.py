"""`Analyzer`: `analyze` as a step of a caller's own Ray Data pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from fmlp_core.analysis.inputs import FileInput, ImageInput
from fmlp_core.analysis.models import ModelInput, load_model, load_segmenter
from fmlp_core.analysis.single import analyze_with_models
from fmlp_core.border.measures import MEASURES
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError, format_error

_DEFAULT_IMAGE_COLUMNS = ("bytes", "image", "path")  # from `read_binary_files` and `read_images`
_FEATURE_FIELDS = (
    *((name, pa.string()) for name in ("status", "error")),
    *((name, pa.int32()) for name in ("width", "height")),
    *((measure.name, pa.float64()) for measure in MEASURES),
    ("unmeasured", pa.string()),
    *((name, pa.bool_()) for name in ("touches_frame", "several_components", "tiny", "low_confidence")),
    *((name, pa.float32()) for name in ("confidence", "mask_quality")),
    *((name, pa.binary()) for name in ("mask", "embedding", "perceptual_hash")),
    ("encoder", pa.string()),
)
_CONFLICT_PREFIX = "input_"


class Analyzer:
    """A callable class for `Dataset.map_batches` that analyzes each image on one CPU core.

    The result has the batch's other columns, and the per-image columns of `features/` and `predictions/`. A column of
    the batch with one of those names gets the prefix `input_`. An invalid image becomes a row with the status `error`.

    Args:
        model: As for `analyze`. A path must exist on every worker.
        segmenter: As for `analyze`. A path must exist on every worker.
        image_column: The column of file contents, RGB arrays or local paths; it is dropped unless it holds paths.
            Defaults to the first of `bytes`, `image` and `path` that the batch has.
        mask_column: The column of masks to measure instead of the segmenter's, where they are not null. It is dropped.

    >>> from fmlp_core.synthetic import generate_lesion
    >>> batch = {"id": np.array([7]), "image": generate_lesion(0, irregular=False)[0][None]}
    >>> Analyzer()(batch).select(["id", "status"]).to_pylist()
    [{'id': 7, 'status': 'ok'}]
    """

    def __init__(
        self,
        model: ModelInput | None = None,
        segmenter: FileInput | None = None,
        *,
        image_column: str | None = None,
        mask_column: str | None = None,
    ) -> None:
        self._segmenter = segmenter  # a loaded segmenter cannot be pickled
        self._model = load_model(model, load_segmenter(segmenter).file_hash)
        self._image_column = image_column
        self._mask_column = mask_column
        self._schema = pa.schema(
            [
                *_FEATURE_FIELDS,
                *((name, pa.float64()) for name in (*self._model.card.score_columns, "p_lower", "p_upper")),
                ("label", pa.string()),
                ("uncertain", pa.bool_()),
                ("model", pa.string()),
            ]
        )

    def __call__(self, batch: Mapping[str, Any] | pa.Table) -> pa.Table:
        """Analyze a batch in any of Ray Data's formats. The result is Arrow, so that null columns keep their types."""
        cv2.setNumThreads(1)  # Ray limits only OpenMP to the worker's CPUs
        column_names = batch.column_names if isinstance(batch, pa.Table) else list(batch)
        image_column = _select_column(
            column_names, [self._image_column] if self._image_column else _DEFAULT_IMAGE_COLUMNS
        )
        images = _list_values(batch[image_column])
        masks = [None] * len(images)
        if self._mask_column:
            masks = _list_values(batch[_select_column(column_names, [self._mask_column])])
        results = pa.Table.from_pylist(list(map(self._analyze_row, images, masks)), self._schema)

        has_paths = any(isinstance(image, str) for image in images)
        other_columns = {
            _CONFLICT_PREFIX + name if name in self._schema.names else name: _convert_to_arrow(batch[name])
            for name in column_names
            if name != self._mask_column and (name != image_column or has_paths)
        }
        return pa.table(other_columns | dict(zip(results.column_names, results.columns, strict=True)))

    def _analyze_row(self, image: ImageInput, mask: ImageInput | None) -> dict[str, object]:
        segmenter = load_segmenter(self._segmenter)
        try:
            result = analyze_with_models(image, mask, self._model, segmenter)
        except InvalidImageError as error:
            return {"status": "error", "error": str(error)}
        except (OSError, ValueError) as error:
            error_kind = ErrorKind.UNREADABLE if isinstance(error, OSError) else ErrorKind.NOT_AN_IMAGE
            return {"status": "error", "error": format_error(error_kind, str(error))}
        return {**vars(result), **result.measures, **result.flags, **result.scores, "mask": result.pack_mask()}


def _select_column(column_names: Sequence[str], candidate_names: Sequence[str]) -> str:
    """Return the first of `candidate_names` that is in `column_names`."""
    for name in candidate_names:
        if name in column_names:
            return name
    raise ValueError(
        f"The batch has no column {' or '.join(candidate_names)}, but only {', '.join(column_names)}. "
        "Set `image_column` or `mask_column` to one of those."
    )


def _list_values(column: Any) -> list[Any]:
    if not isinstance(column, pa.ChunkedArray):
        return list(column)
    if isinstance(column.type, pa.FixedShapeTensorType):
        return list(column.combine_chunks().to_numpy_ndarray())
    return column.to_pylist()


def _convert_to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.ChunkedArray):
        return column
    if np.ndim(column) > 1:
        return pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(column))
    return pa.array(column)

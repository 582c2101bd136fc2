"""Conversion of the image and the mask that a caller passes to `analyze`."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fmlp_core.border.inputs import binarize_mask
from fmlp_core.imaging.decode import MIN_SIDE, check_file_size
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.pairs import check_mask_size, decode_matching_mask
from fmlp_core.imaging.photograph import Photograph, decode_photograph, locate_photograph

type FileInput = str | os.PathLike[str] | bytes  # a local path, or a file's content
type ImageInput = FileInput | ArrayLike

_FILE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview)


def load_photograph(image: ImageInput) -> Photograph:
    """Return the photograph in a file or an RGB array. Raise `OSError` or `ValueError` as `analyze` describes."""
    if isinstance(image, _FILE_TYPES):
        return _decode_file(image, decode_photograph)
    return locate_photograph(_convert_array(image))


def load_mask(mask: ImageInput, width: int, height: int) -> np.ndarray:
    """Return a file or a 2-D array as a uint8 0/1 mask, after checking that it covers a `width` × `height` image."""
    if isinstance(mask, _FILE_TYPES):
        return _decode_file(mask, lambda data: decode_matching_mask(data, width, height))
    binary_mask = binarize_mask(mask)
    check_mask_size(binary_mask, width, height)
    return binary_mask


def _decode_file[Result](file: FileInput | bytearray | memoryview, decode: Callable[[bytes], Result]) -> Result:
    """Call `decode` on the file's content, adding its path, if any, to the message of an `InvalidImageError`."""
    if not isinstance(file, str | os.PathLike):
        return decode(bytes(file))
    path = Path(file).expanduser()
    try:
        check_file_size(path.stat().st_size)
        return decode(path.read_bytes())
    except InvalidImageError as error:
        raise InvalidImageError(error.kind, f"{error.detail} ({path})") from None


def _convert_array(image: ArrayLike) -> np.ndarray:
    """Validate an RGB array, and return it as contiguous uint8."""
    array = np.asarray(image)
    if array.ndim != 3 or array.shape[2] != 3:
        raise ValueError(
            "`image` must be a path, a file's bytes or an RGB array of height × width × 3, but this "
            f"{type(image).__name__} has shape {array.shape}. Pass one image, with channels last and no alpha channel."
        )
    height, width, _ = array.shape
    if min(width, height) < MIN_SIDE:
        raise ValueError(f"Each side of `image` must have at least {MIN_SIDE} pixels, but it is {width}×{height}.")
    if array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1:
        array = np.rint(array * 255).astype(np.uint8)
    if array.dtype != np.uint8:
        raise ValueError(
            f"`image` must contain uint8 or floats from 0 to 1, but has dtype {array.dtype}. Scale and convert it."
        )
    return np.ascontiguousarray(array)

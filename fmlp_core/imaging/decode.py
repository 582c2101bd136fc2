"""Decoding of image files to upright sRGB pixels. A JPEG is decoded at the lowest sufficient resolution."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.imaging.bit_depth import scale_to_uint8
from fmlp_core.imaging.color_profile import create_srgb_transform
from fmlp_core.imaging.dicom import DicomImage, is_dicom
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError
from fmlp_core.imaging.resize import resize_image

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 400_000_000
MIN_SIDE = 16  # pixels
FORMAT_NAMES = "JPEG, PNG, TIFF, BMP, WebP, HEIC or DICOM"

_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_HEIF_SIGNATURE, _HEIF_SIGNATURE_OFFSET = b"ftyp", 4
_PNG_BIT_DEPTH_OFFSET = 24
_TIFF_PLANAR = 2  # the value of PlanarConfiguration for one plane per channel
_JPEG_FORMATS = ("JPEG", "MPO")  # Pillow reports a JPEG with several frames as MPO
_JPEG_DOWNSCALE_FACTORS = (8, 4, 2)  # the factors for which libjpeg-turbo has a fast inverse DCT
_JPEG_SIZE_TOLERANCE = 0.99  # a downscaled JPEG may be 1% smaller than requested
# After these warnings libjpeg fills the undecodable region with gray, so they are treated as errors.
_JPEG_DATA_LOSS_WARNINGS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")


class _Orientation(NamedTuple):
    """The transform that makes stored pixels upright: an optional transpose, then a flip where a step is -1."""

    is_transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    def apply_to(self, pixels: np.ndarray) -> np.ndarray:
        transposed_pixels = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        return np.ascontiguousarray(transposed_pixels[:: self.row_step, :: self.column_step])


_ORIENTATION_BY_EXIF_VALUE = {
    2: _Orientation(column_step=-1),
    3: _Orientation(row_step=-1, column_step=-1),
    4: _Orientation(row_step=-1),
    5: _Orientation(is_transposed=True),
    6: _Orientation(is_transposed=True, column_step=-1),
    7: _Orientation(is_transposed=True, row_step=-1, column_step=-1),
    8: _Orientation(is_transposed=True, row_step=-1),
}


class DecodedImage(NamedTuple):
    """The upright pixels of an image at some resolution, and its original size after EXIF rotation."""

    pixels: np.ndarray  # uint8 sRGB of shape (rows, columns, 3)
    width: int
    height: int


def check_file_size(byte_count: int) -> None:
    """Raise `InvalidImageError` if `byte_count` exceeds `MAX_FILE_BYTES`. Call it before reading the file."""
    if byte_count > MAX_FILE_BYTES:
        raise InvalidImageError(ErrorKind.TOO_LARGE, f"the limit is {MAX_FILE_BYTES // 10**6} MB")


def decode_image(data: bytes, side: int = NETWORK_SIZE) -> DecodedImage:
    """Return the result of `decode_pixels`, with its pixels resized to `side` × `side`."""
    image = decode_pixels(data, side)
    return image._replace(pixels=resize_image(image.pixels, side, side))


def decode_pixels(data: bytes, min_side: int = NETWORK_SIZE) -> DecodedImage:
    """Decode an image file, and apply its EXIF orientation and its color profile.

    Args:
        data: The content of a file in one of `FORMAT_NAMES`.
        min_side: A JPEG, or an image whose colors must be converted, is downscaled by 2, 4 or 8 if each side keeps
            about `min_side` pixels. Other images keep their size.

    Returns:
        The pixels in the image's aspect ratio, and its original size.

    Raises:
        InvalidImageError: The file is empty, damaged, in another format, or outside the size limits. The limits are
            checked on the header, before any pixel is decoded.
    """
    if is_dicom(data):
        return _decode_dicom(data, min_side)
    with open_image(data) as image:
        if image.format in _JPEG_FORMATS:
            width, height = read_upright_size(image)
            pixels = _read_orientation(image).apply_to(_decode_downscaled_jpeg(data, image, min_side))
        else:
            pixels = _convert_to_rgb(load_upright_image(data, image))
            height, width = pixels.shape[:2]
        return DecodedImage(_apply_color_profile(pixels, image.info.get("icc_profile"), min_side), width, height)


@contextmanager
def open_image(data: bytes) -> Iterator[Image.Image]:
    """Parse and check the header. Any exception, also from the `with` block, becomes an `InvalidImageError`."""
    if not data:
        raise InvalidImageError(ErrorKind.EMPTY, "the file has no bytes")
    formats: tuple[str, ...] = _PILLOW_FORMATS
    if data.startswith(_HEIF_SIGNATURE, _HEIF_SIGNATURE_OFFSET):
        _register_heif_plugin()
        formats += ("HEIF",)
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            _check_image_size(*image.size)
            yield image
    except InvalidImageError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _create_pixel_limit_error() from error
    except UnidentifiedImageError as error:
        raise InvalidImageError(ErrorKind.NOT_AN_IMAGE, f"no {FORMAT_NAMES} header") from error
    except Exception as error:  # decoders raise many exception types on damaged files
        raise InvalidImageError(ErrorKind.DAMAGED, str(error)) from error


def read_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the (width, height) of an image that `open_image` yielded, after its EXIF rotation."""
    is_transposed = image.format != "TIFF" and _read_orientation(image).is_transposed  # Pillow transposes a TIFF's size
    return (image.height, image.width) if is_transposed else image.size


def load_upright_image(data: bytes, image: Image.Image) -> Image.Image:
    """Decode `image`, which `open_image(data)` yielded, at full size, upright and with at most 8 bits per sample."""
    if _has_16_bit_channels(data, image):
        return _load_16_bit_channels(data, image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's conversion would clip these modes at 255
        samples = np.asarray(image)
        return Image.fromarray(scale_to_uint8(samples.astype(samples.dtype.newbyteorder("="), copy=False)))
    return image


@cache
def _register_heif_plugin() -> None:
    import pillow_heif  # most sources have no HEIC file

    pillow_heif.register_heif_opener()


def _check_image_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _create_pixel_limit_error()
    if min(width, height) < MIN_SIDE:
        raise InvalidImageError(ErrorKind.TOO_SMALL, f"each side must have {MIN_SIDE} pixels or more")


def _create_pixel_limit_error() -> InvalidImageError:
    return InvalidImageError(ErrorKind.TOO_LARGE, f"the limit is {MAX_PIXELS // 10**6} megapixels")


def _read_orientation(image: Image.Image) -> _Orientation:
    return _ORIENTATION_BY_EXIF_VALUE.get(image.getexif().get(ExifTags.Base.Orientation, 1), _Orientation())


def _decode_dicom(data: bytes, min_side: int) -> DecodedImage:
    dicom = DicomImage(data)
    (width, height), icc_profile = dicom.size, dicom.icc_profile
    _check_image_size(width, height)
    if dicom.jpeg is None:
        pixels = dicom.decode_pixels()
    else:
        with open_image(dicom.jpeg) as image:  # DICOM defines the stored rows as upright, so EXIF does not apply
            (width, height), icc_profile = image.size, icc_profile or image.info.get("icc_profile")
            pixels = _decode_downscaled_jpeg(dicom.jpeg, image, min_side)
    return DecodedImage(_apply_color_profile(pixels, icc_profile, min_side), width, height)


def _compute_downscaled_size(width: int, height: int, min_side: int) -> tuple[int, int]:
    """Return the size after downscaling by the largest factor that keeps about `min_side` pixels per side."""
    # The shorter side may be as small as 3/4 of `min_side`, as in a 4:3 thumbnail.
    max_factor = min(max(width, height), min(width, height) * 4 / 3) / min_side
    factor = next((factor for factor in _JPEG_DOWNSCALE_FACTORS if max_factor >= _JPEG_SIZE_TOLERANCE * factor), 1)
    return math.ceil(width / factor), math.ceil(height / factor)


def _decode_downscaled_jpeg(data: bytes, image: Image.Image, min_side: int) -> np.ndarray:
    """Return RGB pixels in the stored orientation, downscaled during decoding."""
    width, height = _compute_downscaled_size(*image.size, min_side)
    try:
        pixels = simplejpeg.decode_jpeg(data, min_width=width, min_height=height)
    except ValueError as error:
        if any(warning in str(error).lower() for warning in _JPEG_DATA_LOSS_WARNINGS):
            raise
    else:
        if image.mode != "CMYK":
            return pixels
    # Unlike simplejpeg, Pillow handles inverted CMYK and ignores libjpeg's harmless warnings.
    image.draft("RGB", (min_side, min_side))
    return _convert_to_rgb(image)


def _has_16_bit_channels(data: bytes, image: Image.Image) -> bool:
    """Return True for a 16-bit color image, of which Pillow would keep only the high byte of each sample."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PNG":
        return data[_PNG_BIT_DEPTH_OFFSET] == 16
    return image.format == "TIFF" and 16 in np.atleast_1d(image.getexif().get(ExifTags.Base.BitsPerSample, 8))


def _load_16_bit_channels(data: bytes, image: Image.Image) -> Image.Image:
    if image.format == "TIFF" and image.getexif().get(ExifTags.Base.PlanarConfiguration) == _TIFF_PLANAR:
        if np.asarray(image)[..., :3].max() < 2**14 >> 8:  # OpenCV misreads this layout, so only high bytes are known
            detail = "a planar TIFF that uses under 16 bits is not supported; save it with interleaved channels"
            raise InvalidImageError(ErrorKind.NOT_AN_IMAGE, detail)
        return image
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise InvalidImageError(ErrorKind.DAMAGED, f"the 16-bit {image.format} data cannot be decoded")
    pixels = cv2.cvtColor(scale_to_uint8(samples[..., :3]), cv2.COLOR_BGR2RGB)
    if image.mode == "RGBA":  # the alpha channel may use all 16 bits although the colors do not
        pixels = np.dstack([pixels, scale_to_uint8(samples[..., 3])])
    # OpenCV applies the orientation of a TIFF itself.
    return Image.fromarray(pixels if image.format == "TIFF" else _read_orientation(image).apply_to(pixels))


def _convert_to_rgb(image: Image.Image) -> np.ndarray:
    """Return the RGB pixels of an 8-bit image, with transparent pixels composited on black."""
    if image.has_transparency_data:
        foreground, image = image.convert("RGBA"), Image.new("RGB", image.size)
        image.paste(foreground, mask=foreground)
    elif image.mode == "CMYK" and (icc_profile := image.info.get("icc_profile")):
        transform = create_srgb_transform(icc_profile)
        if transform and transform.input_mode == "CMYK":
            image = transform.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _apply_color_profile(pixels: np.ndarray, icc_profile: bytes | None, min_side: int) -> np.ndarray:
    """Convert `pixels` from an RGB or gray profile to sRGB, downscaling them first, as the cost is per pixel."""
    transform = create_srgb_transform(icc_profile) if isinstance(icc_profile, bytes) else None
    if transform is None or transform.input_mode == "CMYK":  # `_convert_to_rgb` applies a CMYK profile
        return pixels
    downscaled_pixels = resize_image(pixels, *_compute_downscaled_size(pixels.shape[1], pixels.shape[0], min_side))
    return np.asarray(transform.apply(Image.fromarray(downscaled_pixels).convert(transform.input_mode)))

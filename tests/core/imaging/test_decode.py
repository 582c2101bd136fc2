"""Decoding of valid and damaged image files."""

import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from fmlp_core.imaging.decode import MAX_FILE_BYTES, check_file_size, decode_image, decode_pixels
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError
from tests.support.archive import encode_image, get_generated_lesion

PIXELS = get_generated_lesion(1, (1100, 700))[0]
IMAGE = Image.fromarray(PIXELS)
JPEG_BYTES = encode_image(PIXELS, quality=95)
JPEG_END_MARKER = b"\xff\xd9"


def compute_mean_absolute_error(decoded_image, expected_image):
    """Compare `decoded_image` with the full-size Pillow `expected_image`, downsampled by area averaging."""
    expected = cv2.resize(np.asarray(expected_image.convert("RGB")), (256, 256), interpolation=cv2.INTER_AREA)
    return np.abs(decoded_image.pixels.astype(int) - expected).mean()


def encode_as_uint16(extension):
    return cv2.imencode(extension, PIXELS[..., ::-1].astype(np.uint16) * 257)[1].tobytes()


def encode_as_heic(pixels, **save_options):
    buffer = io.BytesIO()
    heif_file = pillow_heif.from_pillow(Image.fromarray(pixels))
    heif_file.save(buffer, quality=70, enc_params={"preset": "ultrafast"}, **save_options)
    return buffer.getvalue()


ENCODERS = {
    "baseline": lambda: JPEG_BYTES,
    "progressive": lambda: encode_image(PIXELS, quality=95, progressive=True),
    "cmyk": lambda: encode_image(IMAGE.convert("CMYK"), quality=95),
    "trailing bytes": lambda: JPEG_BYTES + b"\0camera notes\xff\xd8" * 50,
    "padding before end marker": lambda: JPEG_BYTES[:-2] + b"\0" * 40 + JPEG_END_MARKER,
    "mpo": lambda: encode_image(PIXELS, "MPO", quality=95, save_all=True, append_images=[IMAGE.rotate(90)]),
    "png": lambda: encode_image(PIXELS, "PNG"),
    "rgba": lambda: encode_image(IMAGE.convert("RGBA"), "PNG"),
    "16-bit png": lambda: encode_as_uint16(".png"),
    "tiff": lambda: encode_image(PIXELS, "TIFF", compression="tiff_lzw"),
    "16-bit tiff": lambda: encode_as_uint16(".tif"),
    "heic": lambda: encode_as_heic(PIXELS),
    "bmp": lambda: encode_image(PIXELS, "BMP"),
    "webp": lambda: encode_image(PIXELS, "WEBP", quality=95),
}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_every_encoding_decodes_to_the_original_pixels(encoding):
    decoded_image = decode_image(ENCODERS[encoding]())
    assert (decoded_image.width, decoded_image.height) == (1100, 700)
    assert compute_mean_absolute_error(decoded_image, IMAGE) < 1.5


def test_uint16_gray_is_scaled_instead_of_clipped():
    gray_image = IMAGE.convert("L")
    decoded_image = decode_image(encode_image(np.asarray(gray_image).astype(np.uint16) * 257, "PNG"))
    assert compute_mean_absolute_error(decoded_image, gray_image) < 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(image_format, orientation):
    pixels = get_generated_lesion(3)[0].copy()
    pixels[:60, :120] = 0  # an asymmetric marker that distinguishes all eight orientations
    stored_image = Image.fromarray(pixels)
    stored_image.getexif()[ExifTags.Base.Orientation] = orientation
    expected_image = ImageOps.exif_transpose(stored_image)
    options = {} if image_format == "TIFF" else {"quality": 95}
    decoded_image = decode_image(encode_image(pixels, image_format, exif=stored_image.getexif(), **options))
    assert (decoded_image.width, decoded_image.height) == expected_image.size
    assert compute_mean_absolute_error(decoded_image, expected_image) < 3


@given(
    encoding=st.sampled_from(["baseline", "progressive", "cmyk"]),
    retained_fraction=st.floats(0.001, 0.97),
    suffix=st.sampled_from([b"", JPEG_END_MARKER, b"\0" * 500]),
)
def test_truncated_jpeg_is_rejected(encoding, retained_fraction, suffix):
    data = ENCODERS[encoding]()
    with pytest.raises(InvalidImageError):
        decode_image(data[: int(len(data) * retained_fraction)] + suffix)


def test_zero_filled_partial_download_is_rejected():
    with pytest.raises(InvalidImageError, match=r"^damaged: "):
        decode_image(JPEG_BYTES[: len(JPEG_BYTES) // 2].ljust(len(JPEG_BYTES), b"\0"))


@pytest.mark.parametrize("encoding", ["png", "16-bit png", "tiff", "16-bit tiff", "heic", "bmp", "webp"])
def test_truncated_file_of_other_format_is_rejected(encoding):
    data = ENCODERS[encoding]()
    with pytest.raises(InvalidImageError):
        decode_image(data[: len(data) // 2])


@given(
    image_format=st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP"]),
    byte_index=st.integers(0, 300),
    byte_value=st.integers(0, 255),
)
def test_corrupted_header_raises_only_invalid_image_error(image_format, byte_index, byte_value):
    data = bytearray(encode_image(get_generated_lesion(0, (64, 48))[0], image_format))
    data[byte_index % len(data)] = byte_value
    try:
        assert decode_image(bytes(data)).pixels.shape == (256, 256, 3)
    except InvalidImageError as error:
        assert error.kind in (ErrorKind.DAMAGED, ErrorKind.NOT_AN_IMAGE, ErrorKind.TOO_LARGE, ErrorKind.TOO_SMALL)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_oversized_image_is_rejected_from_its_header(side):
    png = encode_image(np.zeros((16, 16), np.uint8), "PNG")
    header_chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(InvalidImageError, match=r"^too large: the limit is 80 megapixels$"):
        decode_image(png[:12] + header_chunk + struct.pack(">I", zlib.crc32(header_chunk)) + png[33:])


def test_file_size_limit_is_inclusive():
    check_file_size(MAX_FILE_BYTES)
    with pytest.raises(InvalidImageError, match=r"^too large: the limit is 400 MB$"):
        check_file_size(MAX_FILE_BYTES + 1)


@pytest.mark.parametrize(
    ("data", "expected_kind"),
    [
        (b"", ErrorKind.EMPTY),
        (b"<html>Not found</html>", ErrorKind.NOT_AN_IMAGE),
        (encode_image(np.zeros((15, 64), np.uint8), "PNG"), ErrorKind.TOO_SMALL),
    ],
    ids=["empty", "html", "15 pixels high"],
)
def test_invalid_file_has_expected_error_kind(data, expected_kind):
    with pytest.raises(InvalidImageError) as raised:
        decode_image(data)
    assert raised.value.kind is expected_kind


@pytest.mark.parametrize(("encoding", "expected_shape"), [("baseline", (350, 550, 3)), ("bmp", (700, 1100, 3))])
def test_decode_pixels_preserves_aspect_ratio_and_downscales_only_jpeg(encoding, expected_shape):
    decoded_image = decode_pixels(ENCODERS[encoding]())
    assert (decoded_image.pixels.shape, decoded_image.width, decoded_image.height) == (expected_shape, 1100, 700)


def test_heic_rotation_is_applied_once():
    pixels = get_generated_lesion(3)[0].copy()
    pixels[:60, :120] = 0
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    decoded_image = decode_image(encode_as_heic(pixels, exif=exif.tobytes()))
    assert (decoded_image.width, decoded_image.height) == (240, 320)
    assert compute_mean_absolute_error(decoded_image, Image.fromarray(np.rot90(pixels, -1))) < 3


def encode_as_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def add_opaque_alpha(samples):
    return np.dstack([samples, np.full(samples.shape[:2], 2**16 - 1, np.uint16)])


UINT16_ENCODERS = {
    "png": lambda samples: cv2.imencode(".png", samples[..., ::-1])[1].tobytes(),
    "png with alpha": lambda samples: cv2.imencode(".png", add_opaque_alpha(samples[..., ::-1]))[1].tobytes(),
    "tiff": encode_as_tiff,
    "big-endian tiff": lambda samples: encode_as_tiff(samples, byteorder=">"),
}


@pytest.mark.parametrize("encoding", UINT16_ENCODERS)
@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
def test_any_bit_depth_in_a_16_bit_file_gives_the_8_bit_pixels(encoding, bit_count):
    pixels = get_generated_lesion(3)[0]
    samples = (pixels * ((2**bit_count - 1) / 255)).round().astype(np.uint16)
    np.testing.assert_array_equal(decode_pixels(UINT16_ENCODERS[encoding](samples)).pixels, pixels)


def test_planar_tiff_is_decoded_with_16_bits_and_rejected_with_fewer():
    pixels = get_generated_lesion(3)[0]
    planes, options = np.moveaxis(pixels, 2, 0).astype(np.uint16), {"photometric": "rgb", "planarconfig": "separate"}
    np.testing.assert_array_equal(decode_pixels(encode_as_tiff(planes * 257, **options)).pixels, pixels)
    with pytest.raises(InvalidImageError, match="planar TIFF"):
        decode_pixels(encode_as_tiff(planes * 16, **options))


@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_12_bit_gray_gives_the_8_bit_pixels(byte_order):
    gray_pixels = get_generated_lesion(3)[0][..., 0]
    data = encode_as_tiff((gray_pixels * (4095 / 255)).round().astype(np.uint16), byteorder=byte_order)
    np.testing.assert_array_equal(decode_pixels(data).pixels[..., 1], gray_pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_of_16_bit_tiff_is_applied(orientation):
    pixels = get_generated_lesion(3)[0]
    data = encode_as_tiff(pixels.astype(np.uint16) * 257, extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    stored_image = Image.fromarray(pixels)
    stored_image.getexif()[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(decode_pixels(data).pixels, ImageOps.exif_transpose(stored_image))

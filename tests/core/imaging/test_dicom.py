"""DICOM files."""

import io
import traceback

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from fmlp_core.imaging.decode import decode_image, decode_pixels
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.resize import resize_image
from tests.support.archive import encode_image, get_generated_lesion

PIXELS = get_generated_lesion(1, (640, 480))[0]
PATIENT_NAME = "Confidential^Patient"


def create_dataset(samples, photometric_interpretation="RGB", bit_count=8):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientName, dataset.PatientID = uid.VLPhotographicImageStorage, *[PATIENT_NAME] * 2
    dataset.SOPInstanceUID = "1.2.3"
    dataset.set_pixel_data(samples, photometric_interpretation, bit_count, generate_instance_uid=False)
    return dataset


def create_encapsulated_dataset(frame, transfer_syntax=uid.JPEGBaseline8Bit, fragment_count=1):
    dataset = create_dataset(PIXELS)
    dataset.PixelData = pydicom.encaps.encapsulate([frame], fragment_count, has_bot=False)
    dataset.PhotometricInterpretation, dataset.file_meta.TransferSyntaxUID = "YBR_FULL_422", transfer_syntax
    return dataset


def encode_dataset(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("fragment_count", [1, 3])
def test_embedded_jpeg_is_downscaled_while_decoding_like_the_jpeg_file(fragment_count):
    jpeg = encode_image(PIXELS)
    decoded_image = decode_pixels(encode_dataset(create_encapsulated_dataset(jpeg, fragment_count=fragment_count)))
    assert (decoded_image.pixels.shape, decoded_image.width, decoded_image.height) == ((240, 320, 3), 640, 480)
    np.testing.assert_array_equal(decoded_image.pixels, decode_pixels(jpeg).pixels)


@pytest.mark.parametrize(("used_bit_count", "stated_bit_count"), [(8, 8), (12, 12), (12, 16), (16, 16)])
def test_uncompressed_pixels_of_any_depth_are_exact(used_bit_count, stated_bit_count):
    samples = (PIXELS * ((2**used_bit_count - 1) / 255)).round().astype(np.uint8 if used_bit_count == 8 else np.uint16)
    data = encode_dataset(create_dataset(samples, bit_count=stated_bit_count))
    np.testing.assert_array_equal(decode_pixels(data).pixels, PIXELS)


def test_lossless_compression_is_exact():
    pixels = PIXELS[200:264, 300:364]
    rle_dataset = create_dataset(pixels)
    rle_dataset.compress(uid.RLELossless, generate_instance_uid=False)
    np.testing.assert_array_equal(decode_pixels(encode_dataset(rle_dataset)).pixels, pixels)
    jpeg_2000_dataset = create_encapsulated_dataset(encode_image(pixels, "JPEG2000", no_jp2=True), uid.JPEG2000Lossless)
    jpeg_2000_dataset.update({"Rows": 64, "Columns": 64, "PhotometricInterpretation": "RGB"})
    np.testing.assert_array_equal(decode_pixels(encode_dataset(jpeg_2000_dataset)).pixels, pixels)


def test_first_frame_is_decoded():
    data = encode_dataset(create_dataset(np.stack([PIXELS, PIXELS[::-1]])))
    np.testing.assert_array_equal(decode_pixels(data).pixels, PIXELS)


def test_monochrome1_is_inverted():
    data = encode_dataset(create_dataset(255 - PIXELS[..., 0], "MONOCHROME1"))
    np.testing.assert_array_equal(decode_pixels(data).pixels, PIXELS[..., [0, 0, 0]])


def test_unsupported_transfer_syntax_is_named():
    with pytest.raises(InvalidImageError, match=r"^not an image: the DICOM transfer syntax \(MPEG2"):
        decode_image(encode_dataset(create_encapsulated_dataset(b"video", uid.MPEG2MPML)))
    dataset = create_dataset(PIXELS[:16, :16])
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(InvalidImageError, match=r"\(Deflated"):
        decode_image(encode_dataset(dataset))


def test_oversized_image_is_rejected_from_its_header():
    dataset = create_dataset(PIXELS[:16, :16])
    dataset.Rows = dataset.Columns = 60_000
    with pytest.raises(InvalidImageError, match=r"^too large: "):
        decode_image(encode_dataset(dataset))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "dataset", [create_dataset(PIXELS), create_encapsulated_dataset(encode_image(PIXELS))], ids=["raw", "jpeg"]
)
def test_truncated_file_is_rejected(dataset):
    data = encode_dataset(dataset)
    with pytest.raises(InvalidImageError, match="DICOM"):
        decode_image(data[: len(data) * 3 // 4])


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(byte_index=st.integers(132, 520), byte_value=st.integers(0, 255))
def test_error_of_a_damaged_file_has_no_patient_data(byte_index, byte_value):
    data = bytearray(encode_dataset(create_dataset(PIXELS[:16, :16])))
    data[byte_index] = byte_value
    try:
        assert decode_image(bytes(data)).pixels.shape == (256, 256, 3)
    except InvalidImageError as error:
        assert "Confidential" not in "".join(traceback.format_exception(error))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_published_files_match_pydicom(real_data_directory):
    paths = sorted((real_data_directory / "dicom").glob("*.dcm"), key=lambda path: path.stat().st_size)[:2]
    assert paths
    for path in paths:
        expected_pixels, decoded_image = pydicom.dcmread(path).pixel_array, decode_image(path.read_bytes())
        assert (decoded_image.height, decoded_image.width) == expected_pixels.shape[:2]
        assert np.abs(decoded_image.pixels.astype(int) - resize_image(expected_pixels, 256, 256)).mean() < 2

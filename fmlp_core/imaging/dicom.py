"""Reading of the first frame of a DICOM file.

Only the tags that describe the pixels are parsed. No error includes pydicom's message, which may quote any part of a
damaged file, so no patient data reaches the table or a log.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fmlp_core.imaging.bit_depth import scale_to_uint8
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError

_SIGNATURE, _SIGNATURE_OFFSET = b"DICM", 128
_FILE_META_BYTES = 4096  # an upper bound in practice
_DEFLATED_TRANSFER_SYNTAX = b"1.2.840.10008.1.2.1.99"  # pydicom would inflate the whole file without a size limit
_BASELINE_JPEG_TRANSFER_SYNTAX = "1.2.840.10008.1.2.4.50"
_PIXEL_TAGS = [
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "ICCProfile", "PixelData"),
    *(
        f"{channel}PaletteColorLookupTable{part}"
        for channel in ("Red", "Green", "Blue")
        for part in ("Descriptor", "Data")
    ),
]


def is_dicom(data: bytes) -> bool:
    """Return True if `data` has the signature of a DICOM file."""
    return data.startswith(_SIGNATURE, _SIGNATURE_OFFSET)


class DicomImage:
    """The pixel data of a DICOM file. The constructor and the methods raise only `InvalidImageError`.

    Attributes:
        size: The (width, height) that the header states.
        icc_profile: The embedded color profile, if any.
        jpeg: The first frame as a JPEG file, if it is a baseline JPEG that needs no inversion.
    """

    def __init__(self, data: bytes) -> None:
        import pydicom  # slow to import, and most sources have no DICOM file

        if _DEFLATED_TRANSFER_SYNTAX in data[:_FILE_META_BYTES]:
            raise _create_transfer_syntax_error("Deflated Explicit VR Little Endian")
        with _replace_errors("the DICOM header is invalid"):
            dataset = self._dataset = pydicom.dcmread(io.BytesIO(data), specific_tags=_PIXEL_TAGS)
            if "PixelData" not in dataset:
                kind = ErrorKind.DAMAGED if "Rows" in dataset else ErrorKind.NOT_AN_IMAGE
                raise InvalidImageError(kind, "the DICOM file has no pixel data, or is truncated")
            self.size = (int(dataset.Columns), int(dataset.Rows))
            self.icc_profile: bytes | None = dataset.get("ICCProfile")
            self._transfer_syntax = dataset.file_meta.TransferSyntaxUID
            self._is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
            self.jpeg: bytes | None = None
            if self._transfer_syntax == _BASELINE_JPEG_TRANSFER_SYNTAX and not self._is_inverted:
                frame_count = int(dataset.get("NumberOfFrames") or 1)
                self.jpeg = pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=frame_count)

    def decode_pixels(self) -> np.ndarray:
        """Return the first frame at full size, as uint8 RGB."""
        from pydicom import pixels, uid

        transfer_syntax = self._transfer_syntax
        if transfer_syntax not in uid.AllTransferSyntaxes:
            raise _create_transfer_syntax_error("a private or unknown one")
        try:
            has_decoder = pixels.get_decoder(transfer_syntax).is_available
        except NotImplementedError:
            has_decoder = False
        if not has_decoder:
            raise _create_transfer_syntax_error(transfer_syntax.name)
        with _replace_errors(f"the DICOM pixel data ({transfer_syntax.name}) cannot be decoded"):
            samples = pixels.pixel_array(self._dataset, index=0)
            if self._dataset.PhotometricInterpretation == "PALETTE COLOR":
                samples = scale_to_uint8(pixels.apply_color_lut(samples, self._dataset))
            else:
                bit_count = self._dataset.BitsStored  # some writers state 16 for any depth above 8
                samples = scale_to_uint8(samples, 2**bit_count - 1 if bit_count < 16 else None)
        if self._is_inverted:
            samples = 255 - samples
        return samples if samples.ndim == 3 else np.dstack([samples] * 3)


def _create_transfer_syntax_error(name: str) -> InvalidImageError:
    detail = f"the DICOM transfer syntax ({name}) is not supported; convert the file to an uncompressed one"
    return InvalidImageError(ErrorKind.NOT_AN_IMAGE, detail)


@contextmanager
def _replace_errors(detail: str) -> Iterator[None]:
    """Replace any exception of pydicom with a `damaged` error that has only `detail` as its text."""
    try:
        yield
    except InvalidImageError:
        raise
    except Exception:
        raise InvalidImageError(ErrorKind.DAMAGED, detail) from None

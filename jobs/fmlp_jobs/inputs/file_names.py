"""Classification of files by name as images or masks, and derivation of a mask's image id.

A suffix that a photograph could also have, such as `_lesion`, marks a mask only in the form in which a data set
publishes it.
"""

import re
from enum import StrEnum

from fmlp_jobs.storage import FileEntry

_LOSSLESS_EXTENSIONS = frozenset({"png", "tif", "tiff", "bmp"})
IMAGE_EXTENSIONS = _LOSSLESS_EXTENSIONS | {"jpg", "jpeg", "jpe", "jfif", "webp", "heic", "heif", "dcm", "dicom"}

_MASK_SUFFIXES = ("segmentation", "mask")
_AMBIGUOUS_MASK_SUFFIXES = ("lesion", "contour")  # PH2, Waterloo
_IMAGE_SUFFIXES = ("orig", "0000")  # Waterloo, nnU-Net's first channel; mask names omit these suffixes
_DOWNSAMPLED_SUFFIX = "_downsampled"  # occurs in some ISIC 2019 image names, but not in mask names
_NNUNET_MASK_DIRECTORIES = ("/labelsTr", "/labelsTs")
_PH2_MASK_PATTERN = re.compile(r"imd\d+_lesion")
_AUXILIARY_MASK_PATTERN = re.compile(
    r"(?:.+_r\d+_label\d+"  # PH2's color regions
    r"|isic_\d+_(?:globules|streaks)"  # ISIC 2016
    r"|.+_attribute_(?:globules|milia_like_cyst|negative_network|pigment_network|streaks))"  # ISIC 2018
)
_AUXILIARY_SUFFIXES = ("label", "globules", "streaks", "cyst", "network")  # a fast prefilter for the pattern


class FileKind(StrEnum):
    """The category of a listed file. The values are keys of `skipped` in the run record."""

    IMAGE = "image"
    MASK = "mask"
    AUXILIARY = "auxiliary"  # a mask of something other than the lesion
    SUPERPIXEL = "superpixel"
    HIDDEN = "hidden"
    OUTPUT = "output"  # in the job's own output directory
    UNSELECTED = "unselected"  # an image that --where or --limit excludes
    OTHER = "other"


def split_file_name(path: str) -> tuple[str, str]:
    """Return the name without its extension, and the extension in lower case without the dot.

    >>> split_file_name("a.b/IMG_1.JPG"), split_file_name("a.b/README")
    (('IMG_1', 'jpg'), ('README', ''))
    """
    stem, dot, extension = path.rpartition("/")[2].rpartition(".")
    return (stem, extension.lower()) if dot else (extension, "")


def classify_file(entry: FileEntry) -> tuple[FileKind, str]:
    """Return the kind of a file, determined from its path alone, and its name without the extension."""
    path = entry.path
    stem, extension = split_file_name(path)
    if path.startswith(".") or "/." in path or "__MACOSX/" in path or "@eaDir/" in path:
        return FileKind.HIDDEN, stem
    if extension not in IMAGE_EXTENSIONS:
        return FileKind.OTHER, stem
    name = stem.lower()
    _, underscore, suffix = name.rpartition("_")
    if underscore and suffix in _MASK_SUFFIXES:
        return FileKind.MASK, stem
    if underscore and suffix == "superpixels":
        return FileKind.SUPERPIXEL, stem
    if extension in _LOSSLESS_EXTENSIONS:
        if suffix.startswith(_AUXILIARY_SUFFIXES) and _AUXILIARY_MASK_PATTERN.fullmatch(name):
            return FileKind.AUXILIARY, stem
        if suffix == "lesion" and _PH2_MASK_PATTERN.fullmatch(name):
            return FileKind.MASK, stem
        if "/labelsT" in entry.uri and entry.uri.rpartition("/")[0].endswith(_NNUNET_MASK_DIRECTORIES):
            return FileKind.MASK, stem
    return FileKind.IMAGE, stem


def normalize_stem(stem: str) -> str:
    """Return a name in the form in which the names of images and masks are compared."""
    return stem.lower().removesuffix(_DOWNSAMPLED_SUFFIX)


def remove_mask_suffix(name: str) -> str:
    """Return a result of `normalize_stem` without a suffix that masks have, such as `_segmentation`."""
    return _remove_suffix(name, _MASK_SUFFIXES + _AMBIGUOUS_MASK_SUFFIXES).removesuffix(_DOWNSAMPLED_SUFFIX)


def remove_image_suffix(name: str) -> str:
    """Return a result of `normalize_stem` without a suffix that only the image of a pair has, such as `_orig`."""
    return _remove_suffix(name, _IMAGE_SUFFIXES)


def _remove_suffix(name: str, suffixes: tuple[str, ...]) -> str:
    prefix, _, suffix = name.rpartition("_")
    return prefix if prefix and suffix in suffixes else name


class MaskPattern:
    """The value of --mask-pattern, which matches the end of a path in any letter case.

    >>> MaskPattern("{id}/*_gt.png").find_image_id("/masks/Case7/rater1_GT.png")
    'Case7'
    """

    def __init__(self, pattern: str) -> None:
        self._segment_count = pattern.count("/") + 1
        expression = re.escape(pattern).replace(r"\*", "[^/]*")
        expression = expression.replace(r"\{id\}", "(?P<id>[^/]+)", 1).replace(r"\{id\}", "(?P=id)")
        if split_file_name(pattern)[1] not in (*IMAGE_EXTENSIONS, "*"):
            expression += r"\.\w+"
        self._expression = re.compile(expression, re.IGNORECASE)

    def find_image_id(self, uri: str) -> str | None:
        """Return the substring of `uri` that `{id}` matches, or None if `uri` does not match."""
        match = self._expression.fullmatch("/".join(uri.rsplit("/", self._segment_count)[1:]))
        return match["id"] if match else None

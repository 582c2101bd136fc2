"""The conventional names of the columns of label and metadata files."""

import re
import unicodedata
from collections.abc import Iterable

# Columns that refer to images, in order of preference.
IMAGE_ID_COLUMNS = (
    *("isic_id", "image_id", "img_id", "image_name", "image", "filename", "file"),
    *("uri", "path", "file_path", "image_path", "image_file"),
)
GENERIC_ID_COLUMN = "id"  # may hold image ids or row numbers
UNNAMED_COLUMN_PREFIX = "column_"  # followed by the 1-based column number
SPLIT_GROUP_COLUMN = "split_group"  # holds the values of --group-column in stored labels

_ID_WORDS = ("id", "no", "nr", "num", "number", "code", "identifier", "uid", "key")


def _list_id_spellings(*nouns: str) -> tuple[str, ...]:
    return (*(f"{noun}_{word}" for noun in nouns for word in _ID_WORDS), *(f"id_{noun}" for noun in nouns), *nouns)


# Each attribute of an image, and the names of its column in order of preference.
SUBGROUP_COLUMNS = {
    "skin_type": (
        *("skin_type", "fitzpatrick_skin_type", "fitzpatrick", "fitzpatrick_scale", "fitzpatrick_type"),
        *("fitspatrick", "fitzpatric", "fst", "phototype", "skin_phototype", "fitzpatrick_phototype"),
    ),
    "sex": ("sex", "gender", "patient_sex"),
    "site": (
        *("site", "anatom_site_general", "anatom_site_general_challenge", "anatom_site_1", "anatom_site"),
        *("anatomic_site", "anatomical_site", "body_site", "body_part", "lesion_site", "lesion_location"),
        *("localization", "localisation", "location", "region"),
    ),
}
GROUP_COLUMNS = {
    "patient": (*_list_id_spellings("patient", "subject", "participant"), "pat_id", "pat_no", "pid", "mrn"),
    "lesion": _list_id_spellings("lesion"),
    "group": (SPLIT_GROUP_COLUMN,),
}
ATTRIBUTE_COLUMNS = {**GROUP_COLUMNS, "selection": ("selection",), **SUBGROUP_COLUMNS}


def normalize_name(text: str) -> str:
    """Return a column name or keyword in lower case, with its words joined by underscores.

    >>> normalize_name("ISIC ID"), normalize_name("isic-id")
    ('isic_id', 'isic_id')
    """
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).casefold().strip("\ufeff \t\r\n"))


def find_columns(column_names: Iterable[str], spellings: Iterable[str]) -> list[str]:
    """Return the `column_names` that equal one of `spellings`, in the order of `spellings`.

    Only letters and digits are compared.

    >>> find_columns(["age", "patientid", "patient_no."], ["Patient No", "patient_id"])
    ['patient_no.', 'patientid']
    """
    ranks = {key: rank for rank, key in enumerate(dict.fromkeys(map(_strip_punctuation, spellings)))}
    matches = [name for name in column_names if _strip_punctuation(name) in ranks]
    return sorted(matches, key=lambda name: ranks[_strip_punctuation(name)])


def find_column(column_names: Iterable[str], name: str) -> str | None:
    """Return the element of `column_names` that matches the user-supplied `name`, or None."""
    names = list(column_names)
    return normalize_name(name) if normalize_name(name) in names else next(iter(find_columns(names, [name])), None)


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[\W_]+", "", normalize_name(name))

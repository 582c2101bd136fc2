"""`--figures`: the report's charts as PDF and PNG files."""

import hashlib
import io
from collections.abc import Mapping

from matplotlib.figure import Figure
from pydantic import BaseModel

from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.chart_style import use_chart_style
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_document, serialize_json

MANIFEST_FILE_NAME = ".fmlp-figures.json"

_DOTS_PER_INCH = 300
# Omitting `CreationDate` makes the PDF output deterministic.
_METADATA_BY_FORMAT: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "png": {}}


class _Manifest(BaseModel, frozen=True):
    """The SHA-256 digests of the latest and the previous version that fmlp wrote, by file name."""

    digests: dict[str, list[str]] = {}


def write_figure_files(figures: Mapping[str, Figure], directory: Location) -> list[str]:
    """Write each of `figures` to `directory` as `<name>.pdf` and `<name>.png`, and return the files' URIs.

    Raises:
        UsageError: If one of the files exists and fmlp did not write it, or it was edited. Nothing is written then.
    """
    contents = {
        f"{name}.{file_format}": _render_file(figure, file_format)
        for name, figure in figures.items()
        for file_format in _METADATA_BY_FORMAT
    }
    manifest_file = directory / MANIFEST_FILE_NAME
    digests = dict((read_document(manifest_file, _Manifest) or _Manifest()).digests)
    for file_name, content in contents.items():
        existing_content = (directory / file_name).read_if_exists()
        existing_digests = [] if existing_content is None else [_compute_digest(existing_content)]
        if not set(existing_digests) <= set(digests.get(file_name, ())):
            raise UsageError(
                f"{directory / file_name} was not written by fmlp, or was edited since, so no figure was written. "
                "Move it, or choose another --figures directory."
            )
        digests[file_name] = [_compute_digest(content), *existing_digests]
    manifest_file.write(serialize_json(_Manifest(digests=digests)))  # first, so that an interrupted write can be rerun
    for file_name, content in contents.items():
        (directory / file_name).write(content)
    return [(directory / file_name).uri for file_name in contents]


@use_chart_style()
def _render_file(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    metadata = {"Title": str(figure.get_label()), **_METADATA_BY_FORMAT[file_format]}
    figure.savefig(file, format=file_format, dpi=_DOTS_PER_INCH, bbox_inches="tight", metadata=metadata)
    return file.getvalue()


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

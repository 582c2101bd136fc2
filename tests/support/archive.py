"""Small archives of generated lesion images, and a reader for the resulting tables that does not use fmlp."""

import io
import os
import tarfile
import zipfile
from functools import cache

import pandas as pd
import pyarrow.fs
from PIL import Image

from fmlp_core.synthetic import generate_lesion


def encode_image(pixels, image_format="JPEG", **save_options):
    """Return the file contents of `pixels`, an array or a PIL image."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = io.BytesIO()
    image.save(buffer, image_format, **save_options)
    return buffer.getvalue()


@cache
def get_generated_lesion(seed, size=(320, 240)):
    """Return a cached `(image, mask)` pair. An odd `seed` gives an irregular border."""
    return generate_lesion(seed, irregular=seed % 2 == 1, size=size)


def write_lesion_images(image_directory, seeds, mask_directory=None):
    """Write `lesion_<seed>.jpg` for each seed, and optionally its ground-truth mask. Return `image_directory`."""
    for directory in filter(None, (image_directory, mask_directory)):
        directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        image, mask = get_generated_lesion(seed)
        (image_directory / f"lesion_{seed:03d}.jpg").write_bytes(encode_image(image, quality=92))
        if mask_directory:
            (mask_directory / f"lesion_{seed:03d}_segmentation.png").write_bytes(encode_image(mask * 255, "PNG"))
    return image_directory


def write_archive_file(path, contents_by_name, compression=zipfile.ZIP_DEFLATED):
    """Write a zip or tar file, depending on the suffix of `path`, with the standard library. Return `path`."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, content in contents_by_name.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w") as archive:
        for name, content in contents_by_name.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def create_files(directory, paths):
    """Create a file at each of the relative `paths`, with that path as its content. Return `directory`."""
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(path)
    return directory


def read_table(output_directory, name="features", endpoint=None):
    """Read a local or S3 table with pandas alone."""
    path, filesystem = f"{output_directory}/{name}", None
    if path.startswith("s3://"):
        path = path.removeprefix("s3://")
        filesystem = pyarrow.fs.S3FileSystem(
            endpoint_override=endpoint or os.environ["AWS_ENDPOINT_URL"], region="us-east-1"
        )
    return pd.read_parquet(path, filesystem=filesystem)


def select_reproducible_columns(table):
    """Return `table` sorted by `image_id`, without the columns that depend on the files' location or on the run."""
    return table.drop(columns=["uri", "source", "fingerprint", "run"]).sort_values("image_id", ignore_index=True)

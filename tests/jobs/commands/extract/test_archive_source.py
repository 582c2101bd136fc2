"""`fmlp extract` from archives on S3, end to end on real Ray."""

import pandas as pd
import pytest

import fmlp_jobs
from fmlp_jobs.storage import resolve_location
from tests.support.archive import read_table, select_reproducible_columns, write_archive_file, write_lesion_images


@pytest.mark.slow
def test_archives_give_the_rows_of_their_directories_and_reruns_are_incremental(tmp_path, bucket_uri):
    image_directory, mask_directory = tmp_path / "images", tmp_path / "masks"
    source_uri, masks_uri = f"{bucket_uri}/images.zip", f"{bucket_uri}/masks.tar"

    def extract_from_archives(seeds):
        write_lesion_images(image_directory, seeds, mask_directory)
        for directory, uri in ((image_directory, source_uri), (mask_directory, masks_uri)):
            contents = {f"set/{path.name}": path.read_bytes() for path in sorted(directory.iterdir())}
            resolve_location(uri).write(write_archive_file(tmp_path / uri.rpartition("/")[2], contents).read_bytes())
        return fmlp_jobs.extract(source_uri, tmp_path / "out", masks=masks_uri)["extract"]

    assert extract_from_archives([1, 2, 3])["statuses"] == {"ok": 3}
    result = extract_from_archives([0])  # moves every other member to another offset
    assert (result["unchanged"], result["reasons"]) == (3, {"new": 1})

    fmlp_jobs.extract(image_directory, tmp_path / "expected", masks=mask_directory)
    rows, expected_rows = read_table(tmp_path / "out"), read_table(tmp_path / "expected")
    assert set(rows["uri"]) == {f"{source_uri}!/set/{path.name}" for path in image_directory.iterdir()}
    pd.testing.assert_frame_equal(select_reproducible_columns(rows), select_reproducible_columns(expected_rows))

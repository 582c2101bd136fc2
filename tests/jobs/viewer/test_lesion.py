"""One lesion's image, distributions, copies and similar lesions."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from fmlp_core.extraction import extract_features
from fmlp_core.imaging.photograph import decode_photograph
from fmlp_jobs.tables.features import compute_content_hash
from tests.support.archive import encode_image, get_generated_lesion, read_table
from tests.support.viewer import create_lesion_row, write_rows


def replace_image(row, content):
    """Return `row` after replacing its file with `content`."""
    Path(row["uri"]).write_bytes(content)
    photograph = decode_photograph(content)
    return row | {
        "content_hash": compute_content_hash(content),
        "perceptual_hash": extract_features(photograph, None).perceptual_hash,
        "width": photograph.width,
        "height": photograph.height,
    }


def test_image_is_upright_at_full_resolution_without_exif(client, rows, output_directory):
    pixels, _ = get_generated_lesion(0, size=(800, 600))
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "patient name"})
    row = rows["lesion_000"] = replace_image(rows["lesion_000"], encode_image(np.rot90(pixels), exif=exif, quality=95))
    write_rows(output_directory, list(rows.values()))
    content = client.get("image", uri=row["uri"])
    assert np.abs(np.asarray(Image.open(io.BytesIO(content)), int) - pixels).mean() < 3
    assert b"patient name" not in content
    assert Image.open(io.BytesIO(client.get("image", uri=row["uri"], thumbnail=True))).size == (400, 300)


def test_similar_lesions_are_ranked_by_cosine_among_embeddings_of_the_same_encoder(client, rows):
    similar_rows = client.get("related", uri=rows["lesion_000"]["uri"])["similar"]
    assert [row["image_id"] for row in similar_rows] == [f"lesion_{seed:03d}" for seed in range(1, 12)]
    assert [row["similarity"] for row in similar_rows] == pytest.approx(np.cos(np.arange(1, 12) / 5), abs=0.02)


def test_copies_include_identical_and_resized_files(client, rows, output_directory, tmp_path):
    identical_row = create_lesion_row(tmp_path / "images", 1, "identical")
    resized_content = encode_image(Image.fromarray(get_generated_lesion(1)[0]).resize((640, 480)), quality=90)
    resized_row = replace_image(create_lesion_row(tmp_path / "images", 1, "resized"), resized_content)
    write_rows(output_directory, [*rows.values(), identical_row, resized_row])
    related_lesions = client.get("related", uri=rows["lesion_001"]["uri"])
    assert ([row["image_id"] for row in related_lesions["copies"]], related_lesions["copy_count"]) == (
        ["identical", "resized"],
        2,
    )
    assert client.get("related", uri=rows["truncated"]["uri"]) == {"copies": [], "copy_count": 0, "similar": None}


def test_distribution_has_the_percentiles_of_the_ok_rows(client, output_directory):
    values = read_table(output_directory)["convexity"].dropna()
    distribution = client.get("distributions")["convexity"]
    assert distribution["percentiles"][::50] == pytest.approx([values.min(), values.median(), values.max()])
    assert sum(distribution["counts"]) == len(values)

"""`Analyzer` on batches in each of Ray Data's formats, and in a real pipeline."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmlp_core import Analyzer, analyze
from fmlp_jobs.tables.features import FEATURES_SCHEMA
from tests.support.archive import encode_image, get_generated_lesion, write_lesion_images

IMAGES, MASKS = zip(*map(get_generated_lesion, range(2)), strict=True)
PNG_CONTENTS = [encode_image(image, "PNG") for image in IMAGES]

PIPELINE_SCRIPT = """
import sys, ray
from fmlp_core import Analyzer

ray.init(num_cpus=2, include_dashboard=False)
pool = ray.data.ActorPoolStrategy(size=1)
files = ray.data.read_binary_files(sys.argv[1], include_paths=True)
files.map_batches(Analyzer, compute=pool, batch_size=1).write_parquet(sys.argv[2])
"""


@pytest.mark.parametrize(
    "batch",
    [
        {"id": np.arange(2), "bytes": np.array(PNG_CONTENTS, object)},
        {"id": np.arange(2), "image": np.stack(IMAGES)},
        pd.DataFrame({"id": range(2), "bytes": PNG_CONTENTS}),
        pa.table({"id": range(2), "bytes": PNG_CONTENTS}),
        pa.table({"id": range(2), "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack(IMAGES))}),
    ],
    ids=["numpy bytes", "numpy arrays", "pandas", "Arrow bytes", "Arrow tensors"],
)
def test_rows_equal_the_results_of_analyze(batch):
    rows = pickle.loads(pickle.dumps(Analyzer()))(batch).to_pylist()
    for index, (row, expected) in enumerate(zip(rows, map(analyze, IMAGES), strict=True)):
        assert not {"bytes", "image"} & set(row)
        assert (row["id"], row["p_irregular"], row["label"]) == (index, expected.p_irregular, expected.label)
        assert (row["embedding"], row["mask"]) == (expected.embedding, expected.pack_mask())
        assert row.items() >= (expected.measures | expected.flags).items()


def test_invalid_images_become_error_rows_with_the_schema_of_features(tmp_path):
    error_rows = Analyzer()({"bytes": [b"", b"text", None]})
    assert [error.split(":")[0] for error in error_rows["error"].to_pylist()] == [
        "empty",
        "not an image",
        "not an image",
    ]
    assert error_rows.schema == Analyzer()({"bytes": PNG_CONTENTS}).schema
    for field in error_rows.schema:
        assert field.name not in FEATURES_SCHEMA.names or field.type == FEATURES_SCHEMA.field(field.name).type
    (row,) = Analyzer()({"path": [str(tmp_path / "absent.jpg")]}).to_pylist()
    assert (row["path"], row["error"].split(":")[0]) == (str(tmp_path / "absent.jpg"), "unreadable")


def test_named_columns_are_used_and_conflicting_ones_are_kept():
    batch = {"file": PNG_CONTENTS, "outline": [MASKS[0], None], "label": ["nevus", "melanoma"]}
    table = Analyzer(image_column="file", mask_column="outline")(batch)
    expected = [analyze(IMAGES[0], MASKS[0]), analyze(IMAGES[1])]
    assert table["convexity"].to_pylist() == [analysis.measures["convexity"] for analysis in expected]
    assert table["input_label"].to_pylist() == batch["label"]


def test_absent_image_column_raises_value_error():
    with pytest.raises(ValueError, match="no column bytes or image or path, but only file"):
        Analyzer()({"file": PNG_CONTENTS})


def test_ray_data_pipeline_writes_one_readable_table(tmp_path):
    source = write_lesion_images(tmp_path / "images", range(2))
    (source / "empty.jpg").write_bytes(b"")
    subprocess.run([sys.executable, "-c", PIPELINE_SCRIPT, source, tmp_path / "out"], check=True)
    error_row, *rows = pq.read_table(tmp_path / "out").sort_by("path").to_pylist()
    assert error_row["status"] == "error"
    assert [row["p_irregular"] for row in rows] == [
        analyze(path).p_irregular for path in sorted(source.glob("lesion*"))
    ]

import pyarrow as pa
import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.config import TrainConfig
from fmlp_jobs.training.validation import validate_labels
from tests.support.feature_tables import generate_feature_rows, write_border_labels


@pytest.fixture
def config(tmp_path):
    return TrainConfig(out=tmp_path, labels=write_border_labels(tmp_path / "labels.csv", 12))


def test_each_class_requires_five_matched_images(config):
    validate_labels(config, generate_feature_rows(10))
    with pytest.raises(UsageError, match=r"too few.*5 regular and 4 irregular"):
        validate_labels(config, generate_feature_rows(9))


def test_class_without_matched_images_raises_usage_error(config):
    regular_images = generate_feature_rows(12).filter(pa.array([True, False] * 6))
    with pytest.raises(UsageError, match="only one class: 6 regular and 0 irregular"):
        validate_labels(config, regular_images)

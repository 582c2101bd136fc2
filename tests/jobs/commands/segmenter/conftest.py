import pytest

from tests.support.archive import write_lesion_images


@pytest.fixture
def pair_directories(tmp_path):
    """The directories of 20 generated images and of their masks."""
    write_lesion_images(tmp_path / "images", range(20), tmp_path / "masks")
    return tmp_path / "images", tmp_path / "masks"

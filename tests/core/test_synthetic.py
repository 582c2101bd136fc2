"""The generator of synthetic lesions."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from fmlp_core import measure_border
from fmlp_core.synthetic import generate_lesion


@pytest.mark.parametrize(("width", "height"), [(512, 384), (90, 160), (1601, 900), (16, 16)])
def test_image_has_one_dark_lesion_inside_the_frame(width, height):
    image, mask = generate_lesion(3, irregular=True, size=(width, height))
    assert (image.shape, image.dtype) == ((height, width, 3), np.uint8)
    assert (mask.shape, mask.dtype, mask.max()) == ((height, width), np.uint8, 1)
    _, component_count = ndimage.label(mask)
    assert component_count == 1
    assert mask[1:-1, 1:-1].sum() == mask.sum()
    assert np.median(image[mask == 1]) < 0.8 * np.median(image[mask == 0])


def test_image_is_determined_by_seed_and_class():
    image, _ = generate_lesion(1, irregular=True)
    assert np.array_equal(image, generate_lesion(1, irregular=True)[0])
    assert not np.array_equal(image, generate_lesion(2, irregular=True)[0])
    assert not np.array_equal(image, generate_lesion(1, irregular=False)[0])


def test_convexity_separates_classes_imperfectly():
    labels = [seed % 2 == 1 for seed in range(100)]
    lesions = (generate_lesion(seed, is_irregular) for seed, is_irregular in enumerate(labels))
    measures_per_lesion = [measure_border(mask, image) for image, mask in lesions]
    assert not any(measures.reason or measures.touches_frame for measures in measures_per_lesion)
    assert 0.9 < roc_auc_score(labels, [-measures["convexity"] for measures in measures_per_lesion]) < 1

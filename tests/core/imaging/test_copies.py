"""Perceptual hashes, and the search for copies among them."""

import numpy as np
import pytest
from PIL import Image

from fmlp_core.imaging.copies import find_copy_groups, find_matches
from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.imaging.photograph import decode_photograph
from tests.support.archive import encode_image, get_generated_lesion
from tests.support.image_copies import COPY_TRANSFORMS, hash_image

IMAGES = [Image.fromarray(get_generated_lesion(seed)[0]) for seed in range(20)]
INDICES = list(range(len(IMAGES)))


@pytest.fixture(scope="module")
def hashes():
    return list(map(hash_image, IMAGES))


@pytest.mark.parametrize("name", COPY_TRANSFORMS)
def test_each_copy_is_grouped_with_only_its_original(hashes, name):
    copy_hashes = [hash_image(COPY_TRANSFORMS[name](image)) for image in IMAGES]
    assert find_copy_groups(hashes + copy_hashes).tolist() == INDICES * 2


def test_distinct_generated_lesions_are_not_grouped():
    hashes = [hash_image(Image.fromarray(get_generated_lesion(seed)[0])) for seed in range(120)]
    assert find_copy_groups(hashes).tolist() == list(range(120))


def test_many_copies_of_one_photograph_form_one_group(hashes):
    copy_hashes = [hash_image(transform(IMAGES[3])) for transform in COPY_TRANSFORMS.values()]
    assert set(find_copy_groups(hashes + copy_hashes)[len(hashes) :]) == {3}


def test_equal_hashes_are_grouped_and_null_hashes_are_not(hashes):
    blank_hash = compute_perceptual_hash(np.zeros((256, 256, 3), np.uint8), 1)
    assert len(blank_hash) == len(hashes[0]) == 120
    group_ids = find_copy_groups([None, hashes[0], blank_hash, None, hashes[0], blank_hash])
    assert group_ids.tolist() == [0, 1, 2, 3, 1, 2]
    assert find_copy_groups([None, None]).tolist() == [0, 1]
    assert find_copy_groups([]).tolist() == []


def test_matches_are_the_copies_of_the_references(hashes):
    reference_hashes = [
        None,
        *(hash_image(COPY_TRANSFORMS["all of these"](IMAGES[index])) for index in (2, 7)),
        hashes[9],
    ]
    assert np.flatnonzero(find_matches([*hashes, None], reference_hashes)).tolist() == [2, 7, 9]
    assert not find_matches(hashes, []).any()
    assert find_matches([], reference_hashes).tolist() == []


def test_stored_hash_matches_a_new_hash_of_the_same_image():
    """Stored hashes are compared with new ones, so the hash may change only together with `MEASURE_VERSION`."""
    stored_hash = bytes.fromhex(
        "f9e37c543e7318ff7b533e7b08236b44324efcdcb79278f3f5206f4834551efcb38f76fbdcf7754d"
        "38621b1081584341072bb18d74cf08e6bc967db8e5136f4733582210b59178c1dd0a7f56405cf528"
        "b48e76d4d60cba947adcdeef7a513c66dfe1bb967ceaed186f4632d7d4f9b89379e1e5e7835a446a"
    )
    photograph = decode_photograph(encode_image(IMAGES[0], "PNG"))
    assert find_matches([compute_perceptual_hash(photograph.pixels, 4 / 3)], [stored_hash]).all()

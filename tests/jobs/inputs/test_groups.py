import numpy as np
import pyarrow as pa

from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.segmentation.embedding import EMBEDDING_SIZE, encode_embedding
from fmlp_core.synthetic import generate_lesion
from fmlp_jobs.inputs.groups import assign_group_ids, count_groups_by_class, find_groups


def test_links_of_different_columns_are_transitive():
    rows = {
        "patient": ["p", "p", "", "", "", "", ""],
        "content_hash": ["1", "2", "2", "3", "4", None, None],
        "group": ["", "", "g", "g", "", "", ""],
        "label_row": [0, 1, 2, 3, 3, 4, 5],
    }
    groups = find_groups(pa.table(rows))
    assert groups.ids.tolist() == [0, 0, 0, 0, 0, 1, 2]
    assert groups.notes == ["1 image(s) are copies of another, and share its group."]


def test_lesion_ids_do_not_link_different_patients():
    assert assign_group_ids(pa.table({"patient": ["p", "q"], "lesion": ["1", "1"]})).tolist() == [0, 1]


def test_flipped_copy_shares_its_group():
    first_image, second_image = (generate_lesion(seed, irregular=True, size=(256, 256))[0] for seed in (0, 1))
    hashes = [
        compute_perceptual_hash(pixels, 1.0) for pixels in (first_image, second_image, first_image[:, ::-1].copy())
    ]
    assert assign_group_ids(pa.table({"perceptual_hash": [*hashes, None]})).tolist() == [0, 1, 0, 2]


def test_repeat_photographs_are_linked_unless_ids_or_encoders_differ():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(1500, EMBEDDING_SIZE)) + 3 * rng.normal(size=(1500, 1))  # one shared factor
    embeddings[-22:] = embeddings[:22] + 0.3 * rng.normal(size=(22, EMBEDDING_SIZE))
    rows = {
        "embedding": list(map(encode_embedding, embeddings)),
        "lesion": ["a"] + [""] * 1477 + ["b"] + [""] * 21,
        "encoder": ["old"] * 1499 + ["new"],
    }
    groups = find_groups(pa.table(rows))
    assert (groups.ids[:22] == groups.ids[-22:]).tolist() == [False] + [True] * 20 + [False]
    assert groups.ids.max() + 1 == 1480
    assert groups.notes == ["20 pair(s) of images look like photographs of one lesion, and share a group."]


def test_groups_are_counted_for_each_class():
    assert count_groups_by_class(np.array([0, 0, 2, 2]), np.array([0, 0, 0, 1]), 3) == (1, 0, 2)

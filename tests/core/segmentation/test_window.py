import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from fmlp_core.segmentation.window import Window

ROWS, COLUMNS = (np.mgrid[:64, :64] + 0.5) / 64


def create_window(top, left, height, width):
    return Window(torch.tensor([[[top + height], [left + width]]]), torch.tensor([[[height], [width]]]))


def create_ellipse_logits(row, column, height, width):
    is_inside = ((ROWS - row) / height) ** 2 + ((COLUMNS - column) / width) ** 2 < 0.25
    return torch.tensor(np.where(is_inside, 9.0, -9.0), dtype=torch.float32)[None, None]


def test_crop_matches_scipy_interpolation_rotated_by_180_degrees():
    image = np.random.default_rng(0).random((64, 64), np.float32)
    steps = (np.arange(32) + 0.5) / 32
    coordinates = np.meshgrid((0.1 + 0.4 * steps) * 64 - 0.5, (0.3 + 0.6 * steps) * 64 - 0.5, indexing="ij")
    crop = create_window(0.1, 0.3, 0.4, 0.6).crop_images(torch.tensor(image)[None, None], 32)[0, 0]
    np.testing.assert_allclose(crop, map_coordinates(image, coordinates, order=1)[::-1, ::-1], atol=1e-4)


def test_merge_inverts_crop_and_changes_nothing_outside_window():
    ramp = torch.tensor(ROWS + 3 * COLUMNS, dtype=torch.float32)[None, None]
    window = create_window(0.25, 0.5, 0.5, 0.375)
    difference = (window.merge_logits(ramp, window.crop_images(ramp, 32) + 2) - ramp)[0, 0].numpy()
    np.testing.assert_allclose(difference[17:47, 33:55], 1, atol=1e-4)
    difference[15:49, 31:57] = 0
    assert not difference.any()


def test_ellipse_spans_four_sevenths_of_its_window():
    end, length = Window.from_logits(create_ellipse_logits(0.45, 0.6, 0.4, 0.25))
    assert length.ravel().tolist() == pytest.approx([0.4 * 7 / 4, 0.25 * 7 / 4], abs=0.015)
    assert (end - length / 2).ravel().tolist() == pytest.approx([0.45, 0.6], abs=0.005)


def test_weight_is_continuous_and_zero_only_for_large_window_with_reliable_first_pass():
    jaccards = torch.linspace(0.5, 1, 101)[:, None]
    sides = np.linspace(0.35, 1, 261).tolist()
    weights = torch.cat(
        [create_window(0, 0, side, side).compute_second_pass_weight(jaccards) for side in sides], 1
    ).numpy()
    assert weights[-1, -1] == 0
    assert weights[0].min() == weights[:, 0].min() == 1
    assert max(np.abs(np.diff(weights, axis=axis)).max() for axis in (0, 1)) < 0.11


def test_window_is_whole_frame_without_lesion():
    assert torch.cat(Window.from_logits(torch.full((1, 1, 64, 64), -20.0))).ravel().tolist() == [1, 1, 1, 1]


@given(*[st.floats(0, 1)] * 2, *[st.floats(0.05, 1.5)] * 2)
def test_window_contains_lesion_and_lies_within_frame(row, column, height, width):
    logits = create_ellipse_logits(row, column, height, width)
    end, length = (field.ravel().numpy() for field in Window.from_logits(logits))
    assert (end <= 1).all()
    assert (end - length >= 0).all()
    for axis, coordinates in enumerate((ROWS, COLUMNS)):
        lesion_coordinates = coordinates[logits[0, 0] > 0]
        assert end[axis] - length[axis] <= lesion_coordinates.min() <= lesion_coordinates.max() <= end[axis]

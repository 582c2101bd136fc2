"""A few images of a rerun are processed in a child process, without Ray."""

from unittest import mock

import pytest

import fmlp_jobs
from fmlp_core.segmentation.weights import read_shipped_weights
from fmlp_jobs.commands.extract import executors
from tests.support.archive import get_generated_lesion, write_lesion_images
from tests.support.command import create_startup_hook
from tests.support.simulated_extraction import SimulatedExecutor, read_rows, simulate_extraction

CRASH_HOOK = """
import os, sys
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".jpg") and os._exit(1))
"""


@pytest.fixture
def source(tmp_path):
    """Three images, of which `tmp_path / "out"` lacks the last."""
    source = write_lesion_images(tmp_path / "images", range(3))
    simulate_extraction(source, tmp_path / "out", weights=read_shipped_weights(), limit=2)
    return source


@pytest.fixture
def start_pipeline():
    with (
        mock.patch.object(executors, "start_pipeline") as start_pipeline,
        mock.patch.object(executors, "RayExecutor", return_value=SimulatedExecutor(lambda uri: None)),
    ):
        yield start_pipeline


@pytest.mark.parametrize("ray_address", ["", "local"])
def test_small_rerun_segments_and_measures_without_ray(source, tmp_path, start_pipeline, monkeypatch, ray_address):
    monkeypatch.setenv("RAY_ADDRESS", ray_address)
    assert fmlp_jobs.extract(source, tmp_path / "out")["extract"]["statuses"] == {"ok": 1}
    start_pipeline.assert_not_called()
    row = read_rows(tmp_path / "out")[f"{source}/lesion_002.jpg"]
    assert row["area_fraction"] == pytest.approx(get_generated_lesion(2)[1].mean(), rel=0.15)


def test_extraction_falls_back_to_ray_if_the_child_process_crashes(source, tmp_path, start_pipeline, monkeypatch):
    create_startup_hook(tmp_path / "hook", CRASH_HOOK)
    monkeypatch.syspath_prepend(tmp_path / "hook")
    assert fmlp_jobs.extract(source, tmp_path / "out")["extract"]["statuses"] == {"ok": 1}
    start_pipeline.assert_called_once()


def test_single_image_is_processed_on_ray_if_ray_address_is_set(source, tmp_path, start_pipeline, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    fmlp_jobs.extract(source, tmp_path / "out")
    start_pipeline.assert_called_once()

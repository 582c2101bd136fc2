"""The GPU branch of the pipeline, on real Ray. Where the machine has no GPU, one is declared or simulated."""

import pytest
import torch

from fmlp_core import analyze
from fmlp_jobs.runtime.record import iterate_run_records
from fmlp_jobs.storage import resolve_location
from tests.support.archive import read_table, write_lesion_images
from tests.support.command import create_startup_hook, run_fmlp

ONE_DECLARED_GPU = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}

# When a worker imports `fmlp_core.segmentation.gpu`, this hook substitutes a `GpuSegmenter` that reports the device
# "cuda" but computes on the CPU. The self-check is the real one.
SIMULATED_GPU_HOOK = """
import importlib.machinery, sys

def patch_module(module):
    real_class = module.GpuSegmenter

    class SimulatedGpuSegmenter(real_class):
        def __init__(self, weights):
            super().__init__(weights, device="cpu", batch_size=1)
            self.device = "cuda"
            self.cpu_segmenter = real_class(weights, device="cpu", batch_size=1)

        def predict_batch(self, pixels):
            predictions = self.cpu_segmenter.predict_batch(pixels)
            return [prediction._replace(logits={logit_factor} * prediction.logits) for prediction in predictions]

    module.GpuSegmenter = SimulatedGpuSegmenter
    module.torch.cuda.is_available = lambda: True
    module.torch.cuda.synchronize = lambda: None

class PatchingFinder:
    def find_spec(self, name, path, target=None):
        if name == "fmlp_core.segmentation.gpu":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            exec_module = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (exec_module(module), patch_module(module))
            return spec

sys.meta_path.insert(0, PatchingFinder())
"""


def create_simulated_gpu_environment(tmp_path, logit_factor):
    return ONE_DECLARED_GPU | create_startup_hook(
        tmp_path / "hook", SIMULATED_GPU_HOOK.format(logit_factor=logit_factor)
    )


def read_extract_result(output_directory):
    return next(iterate_run_records(resolve_location(str(output_directory)))).extract


def test_more_gpus_than_the_machine_has_is_a_usage_error(tmp_path):
    source = write_lesion_images(tmp_path / "images", [0])
    assert "needs 99 GPU" in run_fmlp("extract", source, tmp_path / "out", "--gpus", 99, expected_status=2)


def test_gpu_operators_produce_the_cpu_measures_and_pass_errors_through(tmp_path):
    source, output_directory = write_lesion_images(tmp_path / "images", range(3)), tmp_path / "out"
    (source / "empty.jpg").write_bytes(b"")
    environment = {} if torch.cuda.is_available() else create_simulated_gpu_environment(tmp_path, logit_factor=1)
    run_fmlp("extract", source, output_directory, "--gpus", 1, env=environment)

    result = read_extract_result(output_directory)
    assert (result.operators, result.gpus) == (["fetch_and_decode", "SegmentOnGpu", "measure"], 1)
    assert {(worker.stage, worker.device) for worker in result.workers} == {
        ("decode", "cpu"),
        ("segment", "cuda"),
        ("measure", "cpu"),
    }
    assert result.statuses == {"ok": 3, "error": 1}
    table = read_table(output_directory).set_index("image_id")
    assert table.loc["empty", "error"].startswith("empty: ")
    for row in table.query("status == 'ok'").itertuples():
        assert row.convexity == pytest.approx(analyze(row.uri).measures["convexity"], abs=0.003)


def test_failed_self_check_stops_the_job_before_any_row_is_written(tmp_path):
    source, output_directory = write_lesion_images(tmp_path / "images", range(3)), tmp_path / "out"
    (source / "empty.jpg").write_bytes(b"")
    environment = create_simulated_gpu_environment(tmp_path, logit_factor=-1)
    output = run_fmlp("extract", source, output_directory, "--gpus", 1, env=environment, expected_status=1)
    assert "the GPU and the CPU disagree" in output
    assert not list(output_directory.glob("features/*"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_gpu_that_torch_cannot_use_falls_back_to_cpu_actors(tmp_path):
    source, output_directory = write_lesion_images(tmp_path / "images", [0]), tmp_path / "out"
    image_count = 200  # several GPU batches
    for index in range(image_count - 1):
        (source / f"link_{index}.jpg").symlink_to("lesion_000.jpg")
    output = run_fmlp("extract", source, output_directory, "--gpus", 1, env=ONE_DECLARED_GPU)

    assert output.count("torch cannot use") == 1
    result = read_extract_result(output_directory)
    assert result.operators == ["fetch_and_decode", "SegmentOnGpu", "measure", "SegmentAndMeasure"]
    assert (result.gpus, result.processed) == (0, image_count)
    expected_convexity = analyze(source / "lesion_000.jpg").measures["convexity"]
    assert read_table(output_directory)["convexity"].tolist() == pytest.approx(
        [expected_convexity] * image_count, abs=0.003
    )

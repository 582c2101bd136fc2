import json
import subprocess
import time

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import fmlp_jobs
from fmlp_core.imaging.decode import decode_image
from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.segmentation.networks.base import TrainingOutputs
from fmlp_core.segmentation.optimization import OptimizationConfig, SegmenterTrainer
from fmlp_core.segmentation.weights import SegmenterFile, compute_segmenter_hash, read_shipped_weights
from fmlp_jobs.commands.segmenter.checkpoint import Checkpoint
from fmlp_jobs.commands.segmenter.dataset import augment_pairs, load_pairs
from fmlp_jobs.commands.segmenter.split import select_validation_rows
from fmlp_jobs.commands.segmenter.training_log import select_best_epoch
from fmlp_jobs.runtime.results.segmenter import EpochResult
from fmlp_jobs.storage import S3Options, resolve_location
from fmlp_jobs.storage.formats import read_json
from tests.support.archive import encode_image, get_generated_lesion, read_table
from tests.support.command import FMLP_COMMAND, run_fmlp


class TinyNetwork(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Conv2d(4, 1, 1))

    def predict_training_outputs(self, images):
        return TrainingOutputs(self(images))


def read_epochs(output_directory):
    return (read_json(resolve_location(str(output_directory)) / "training.json") or {}).get("epochs", [])


def test_one_epoch_of_fine_tuning_writes_usable_segmenter(pair_directories, tmp_path):
    output_directory = tmp_path / "out"
    arguments = ["segmenter", "train", *pair_directories, output_directory, "--init", "shipped", "--epochs", 1]
    arguments += ["--batch-size", 6]
    assert "Kept epoch 1 of 1" in run_fmlp(*arguments)
    weights = (output_directory / "segmenter.safetensors").read_bytes()
    assert weights != read_shipped_weights()
    calibration = json.loads((output_directory / "training.json").read_text())["calibration"]
    assert calibration["int8_jaccard"] == pytest.approx(calibration["float_jaccard"], abs=0.02)
    assert bool(SegmenterFile.deserialize(weights).int8_graph) == calibration["int8"]
    run_fmlp("segmenter", "evaluate", *pair_directories, "--segmenter", output_directory, "--out", tmp_path / "scores")
    summary = json.loads((tmp_path / "scores/summary.json").read_text())
    assert summary["segmenter"] == compute_segmenter_hash(weights)
    assert summary["jaccard"]["mean"] > 0.75
    assert "differs in: seed" in run_fmlp(*arguments, "--seed", 1, expected_status=2)
    assert "--init shipped is mobile" in run_fmlp(*arguments, "--arch", "light", expected_status=2)


def test_validation_split_keeps_copies_on_one_side():
    hashes = []
    for seed in range(10):
        image = Image.fromarray(get_generated_lesion(seed)[0])
        for copy in (image, image.resize((240, 180)), image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)):
            hashes.append(compute_perceptual_hash(decode_image(encode_image(copy)).pixels, 4 / 3))
    splits = np.array([select_validation_rows(hashes, 0.2, seed) for seed in range(5)]).reshape(5, 10, 3)
    assert (splits == splits[..., :1]).all()
    assert splits.sum((1, 2)).tolist() == [6] * 5
    assert len(np.unique(splits, axis=0)) > 1
    assert not select_validation_rows(hashes[:3], 0.2, seed=0).any(), "copies of one photograph cannot be split"
    assert select_validation_rows(hashes, 0.99, seed=0).sum() == 27, "one group must remain for training"


@pytest.mark.slow
def test_fine_tuning_on_two_workers_resumes_after_sigkill(pair_directories, bucket_uri, s3_server, tmp_path):
    images, masks = pair_directories
    (masks / "lesion_000_segmentation.png").rename(masks / "unmatched_segmentation.png")
    (masks / "lesion_001_segmentation.png").write_bytes(encode_image(np.zeros((240, 320), np.uint8), "PNG"))
    output_uri = f"{bucket_uri}/out"
    arguments = ["segmenter", "train", s3_server.upload_directory(images, f"{bucket_uri}/images"), str(masks)]
    arguments += [output_uri, "--init", "shipped", "--epochs", "5", "--batch-size", "4", "--workers", "2"]
    with subprocess.Popen([*FMLP_COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            while not (epochs_before_kill := read_epochs(output_uri)):
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            process.kill()

    output = run_fmlp(*arguments)
    for text in ("Resuming", "without a mask: lesion_000", "without an image: unmatched", "empty mask(s): lesion_001"):
        assert text in output
    epochs = read_epochs(output_uri)
    assert epochs[: len(epochs_before_kill)] == epochs_before_kill
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3, 4, 5]
    assert max(epoch["jaccard"] for epoch in epochs) > 0.85
    checkpoint = safetensors.torch.load((resolve_location(output_uri) / "checkpoint.safetensors").read())
    assert checkpoint["0/step"] == 5 * 4, "the optimizer's step count must continue across the restart"

    weights = (resolve_location(output_uri) / "segmenter.safetensors").read()
    fmlp_jobs.extract(images, tmp_path / "table", segmenter=f"{output_uri}/segmenter.safetensors", limit=2)
    rows = read_table(tmp_path / "table")[["status", "segmenter"]].values.tolist()
    assert rows == [["ok", compute_segmenter_hash(weights)]] * 2


@pytest.mark.slow
def test_paper_network_reduces_training_loss(pair_directories, tmp_path):
    options = ["--arch", "paper", "--epochs", 6, "--batch-size", 2]
    run_fmlp("segmenter", "train", *pair_directories, tmp_path / "out", *options)
    epochs = read_epochs(tmp_path / "out")
    assert epochs[-1]["loss"] < 0.8 * epochs[0]["loss"]
    assert max(epoch["jaccard"] for epoch in epochs) > 0.6


def test_training_restored_from_checkpoint_equals_uninterrupted_training():
    def create_trainer(first_step=0):
        torch.manual_seed(0)
        network = TinyNetwork().to(memory_format=torch.channels_last)
        return SegmenterTrainer(network, OptimizationConfig(0.01, 60), first_step)

    def run_steps(trainer, step_count):
        for _ in range(step_count):
            trainer.run_step(images, images[:, 0].round(), torch.tensor([True, False]))
        return trainer

    images = torch.rand(2, 3, 10, 10, generator=torch.Generator().manual_seed(0))
    resumed = create_trainer(first_step=20)
    data = Checkpoint.from_trainer(run_steps(create_trainer(), 20), []).serialize()
    Checkpoint.deserialize(data).restore_trainer(resumed)
    expected = run_steps(create_trainer(), 30)
    torch.testing.assert_close(run_steps(resumed, 10).average.state_dict(), expected.average.state_dict())


@pytest.mark.parametrize(("jaccards", "expected_epoch"), [([0.7, 0.9, 0.8], 2), ([0.9, 0.8, 0.899, 0.897], 3)])
def test_best_epoch_is_last_within_tolerance(jaccards, expected_epoch):
    history = [EpochResult(epoch=epoch, loss=0, jaccard=value, threshold=0) for epoch, value in enumerate(jaccards, 1)]
    assert select_best_epoch(history).epoch == expected_epoch


def test_low_contrast_lesion_is_repeated_with_its_own_mask(tmp_path, monkeypatch):
    images, masks = np.full((2, 256, 256, 3), 150, np.uint8), np.zeros((2, 256, 256), np.uint8)
    batch = {column: [str(tmp_path / f"{column}{index}.png") for index in range(2)] for column in ("uri", "mask_uri")}
    for index, (level, side) in enumerate([(60, 40), (140, 80)]):
        images[index, :side, :side], masks[index, :side, :side] = level, 255
        Image.fromarray(images[index]).save(batch["uri"][index])
        Image.fromarray(masks[index]).save(batch["mask_uri"][index])
    monkeypatch.setattr("fmlp_jobs.commands.segmenter.dataset.augment_pair", lambda image, mask, rng: (image, mask))
    augmented = augment_pairs(load_pairs(batch | {"index": [0, 1]}, S3Options()))
    np.testing.assert_array_equal(augmented["image"], images[[0, 1, 1]])
    np.testing.assert_array_equal(augmented["mask"], masks[[0, 1, 1]])

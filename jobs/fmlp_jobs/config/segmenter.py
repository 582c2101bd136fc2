"""The options of `fmlp segmenter train` and `fmlp segmenter evaluate`."""

from typing import Literal

from pydantic import ValidationInfo, field_validator

from fmlp_jobs.config.base import GpuOptions, SegmenterOptions
from fmlp_jobs.config.fields import PathString, declare_option
from fmlp_jobs.config.masks import MaskOptions
from fmlp_jobs.config.source import SourceOptions


class PairOptions(MaskOptions, SourceOptions):
    """Options of the commands that read image/mask pairs."""

    images: PathString = declare_option(..., "The images: a directory or an s3:// prefix.")
    masks: PathString = declare_option(..., "The reference masks, named <image_id>_segmentation.png.")


class SegmenterTrainConfig(GpuOptions, PairOptions):
    """Train a U-Net on images and masks, into OUT/segmenter.safetensors."""

    command = "segmenter train"
    entry_point = "segmenter.train:train_segmenter"
    positional_keys = ("images", "masks", "out")
    creates_output_directory = True

    arch: Literal["mobile", "light", "paper"] | None = declare_option(
        None,
        "The architecture: mobile (MobileNetV2), light (EfficientNet-B0, without mask_quality or embedding) or the "
        "paper's U-Net. Default: that of --init or of the run to resume, else mobile.",
    )
    init: PathString | None = declare_option(None, "Fine-tune this segmenter file; 'shipped' selects the shipped one.")
    epochs: int | None = declare_option(None, "Number of epochs. Default: 60, or 20 with --arch paper or --init.", ge=1)
    batch_size: int = declare_option(16, "Images per step, summed over all workers.", ge=2)
    learning_rate: float | None = declare_option(
        None, "Peak learning rate. Default: 0.002, or 0.0003 with --arch paper or --init.", gt=0
    )
    validation_fraction: float = declare_option(
        0.1,
        "Fraction of the images held out to select the epoch and threshold, and to calibrate mask_quality.",
        gt=0,
        lt=1,
    )
    workers: int | None = declare_option(
        None, "Number of data-parallel workers. Default: one per GPU or node, with at least 8 images each.", ge=1
    )
    seed: int = declare_option(0, "Seed of the validation split and the initial weights.", ge=0)


class SegmenterEvaluateConfig(SegmenterOptions, PairOptions):
    """Score a segmenter against reference masks, with the ISIC challenge's metrics."""

    command = "segmenter evaluate"
    entry_point = "segmenter.evaluate:evaluate_segmenter"
    positional_keys = ("images", "masks")
    requires_lock = False
    creates_output_directory = True

    out: PathString = declare_option(
        "segmenter-evaluation", "The output directory for the scores and overlays of the worst cases."
    )
    predicted_masks: PathString | None = declare_option(
        None, "Score the masks in this directory, such as another tool's, instead of a segmenter's."
    )
    baseline: PathString | None = declare_option(
        None, "Compare with this segmenter file, image by image; 'shipped' selects the shipped one."
    )

    @field_validator("predicted_masks")
    @classmethod
    def _reject_segmenter(cls, predicted_masks: str | None, validation_info: ValidationInfo) -> str | None:
        if predicted_masks and validation_info.data.get("segmenter"):
            raise ValueError("it cannot be combined with 'segmenter'; to compare the two, use --baseline")
        return predicted_masks

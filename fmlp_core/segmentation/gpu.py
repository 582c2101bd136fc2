"""Segmenter inference on a GPU, with torch."""

import numpy as np
import torch

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation.networks import convert_pixels_to_input, deserialize_network
from fmlp_core.segmentation.prediction import Prediction, create_predictions
from fmlp_core.synthetic import generate_lesion

DEFAULT_BATCH_SIZE = 64

# The self-check fails if more than this fraction of an image's pixels differ by more than this lesion probability.
MAX_MISMATCH_FRACTION = 0.002
PROBABILITY_TOLERANCE = 0.1


class GpuSelfCheckError(RuntimeError):
    """The GPU cannot run the segmenter, or its result differs from the CPU's."""


class GpuSegmenter:
    """A segmenter that runs in float16 on a GPU.

    cuDNN selects kernels by input shape, and different kernels round differently. Every batch is therefore padded to
    `batch_size` images, which makes an image's logits independent of the number, content and order of the others.

    Args:
        weights: The contents of a segmenter file.
        device: "cuda", or "cpu" to run the same code in float32 without a GPU.
        batch_size: The number of images in each forward pass. An out-of-memory error halves it permanently.
    """

    def __init__(self, weights: bytes, device: str = "cuda", batch_size: int = DEFAULT_BATCH_SIZE) -> None:
        self.device = device
        self.batch_size = batch_size
        self._weights = weights
        self._network = deserialize_network(weights).to(device)

    def predict_batch(self, pixels: np.ndarray) -> list[Prediction]:
        """Return one prediction, with float16 logits, for each image of `pixels`, N×256×256×3 uint8 RGB.

        Raises:
            torch.OutOfMemoryError: A single image does not fit in the GPU's memory.
        """
        predictions: list[Prediction] = []
        while (start := len(predictions)) < len(pixels):
            try:
                predictions += self._predict_padded_batch(pixels[start : start + self.batch_size])
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
                torch.cuda.empty_cache()
        return predictions

    def run_self_check(self) -> None:
        """Segment a generated image at every index of a batch, and compare each result with the CPU's float32 result.

        Raises:
            GpuSelfCheckError: The forward pass fails, or a result is not finite or differs by more than rounding.
        """
        image, _ = generate_lesion(seed=0, irregular=True, size=(NETWORK_SIZE, NETWORK_SIZE))
        with torch.inference_mode():
            cpu_logits = deserialize_network(self._weights)(convert_pixels_to_input(torch.tensor(image[None])))[:, 0]
        try:
            predictions = self.predict_batch(np.repeat(image[None], self.batch_size, axis=0))
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise GpuSelfCheckError(
                f"The GPU self-check failed: torch {torch.__version__} cannot run the segmenter ({cause}). "
                "Check the GPU's free memory and that this torch build supports its driver, or pass --gpus 0."
            ) from error
        gpu_logits = torch.from_numpy(np.stack([prediction.logits for prediction in predictions])).float()
        if not gpu_logits.isfinite().all():
            raise GpuSelfCheckError(
                "The GPU self-check failed: the logits are NaN or infinite, as when a segmenter's activations "
                "overflow float16. Use another --segmenter, or pass --gpus 0."
            )
        is_mismatch = (gpu_logits.sigmoid() - cpu_logits.sigmoid()).abs() > PROBABILITY_TOLERANCE
        mismatch_fraction = is_mismatch.float().mean(dim=(1, 2)).max().item()
        if mismatch_fraction > MAX_MISMATCH_FRACTION:
            raise GpuSelfCheckError(
                f"The GPU self-check failed: the GPU and the CPU disagree on {mismatch_fraction:.1%} of a generated "
                f"image's pixels (limit {MAX_MISMATCH_FRACTION:.1%}). "
                f"Check the GPU, its driver and the torch build ({torch.__version__}), or pass --gpus 0."
            )

    @torch.inference_mode()
    def _predict_padded_batch(self, pixels: np.ndarray) -> list[Prediction]:
        """Return the predictions for at most `batch_size` images. The padding, black images, is never transferred."""
        is_cuda = self.device == "cuda"
        host_pixels = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=is_cuda)
        host_pixels.numpy()[:] = pixels
        batch = torch.zeros((self.batch_size, *pixels.shape[1:]), dtype=torch.uint8, device=self.device)
        batch[: len(pixels)].copy_(host_pixels, non_blocking=True)
        with torch.autocast(self.device, torch.float16, enabled=is_cuda):
            logits, *other_outputs = self._network.predict_outputs(convert_pixels_to_input(batch))
        outputs = [logits.half(), *(output.float() for output in other_outputs)]
        return create_predictions(*(output[: len(pixels)].cpu().numpy() for output in outputs))

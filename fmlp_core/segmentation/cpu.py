"""Segmentation on one CPU core, with ONNX Runtime."""

import os

import numpy as np

from fmlp_core.segmentation.prediction import Prediction, create_predictions
from fmlp_core.segmentation.weights import SegmenterFile

_LOG_ERRORS_ONLY = 3


class CpuSegmenter:
    """Runs the ONNX graph of the segmenter file `weights`, in int8 if it has one, without importing torch."""

    device = "cpu"

    def __init__(self, weights: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
        import onnxruntime

        file = SegmenterFile.deserialize(weights)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one process per core is faster than one multithreaded process
        options.log_severity_level = _LOG_ERRORS_ONLY
        if not file.int8_graph:
            names = [name for name in file.tensors if name.encode() in file.graph]
            # The session does not own these buffers, so they must outlive it.
            self._initializers = [onnxruntime.OrtValue.ortvalue_from_numpy(file.tensors[name]) for name in names]
            options.add_external_initializers(names, self._initializers)
        graph = file.int8_graph or file.graph
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def predict_batch(self, pixels: np.ndarray) -> list[Prediction]:
        """Return one prediction for each image of `pixels`, N×256×256×3 uint8 RGB.

        Images run one at a time, so that activations stay in the cache and no result depends on its batch.
        """
        return [create_predictions(*self._session.run(None, {"pixels": image[None]}))[0] for image in pixels]

"""Feature standardization with mean imputation of missing values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_Z_SCORE = 5.0  # limits the influence of an outlier in a single feature
_MIN_RELATIVE_STD = 1e-12  # a smaller standard deviation, relative to the mean, is rounding error in a constant feature


@dataclass(frozen=True)
class Scaler:
    """The training mean and standard deviation (`scale`) of each feature.

    >>> scaler = Scaler.fit(np.array([[1.0], [3.0], [np.nan]]))
    >>> scaler.transform(np.array([[3.0], [np.nan], [100.0]])).ravel().tolist()
    [1.0, 0.0, 5.0]
    """

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray) -> Self:
        """Return a scaler for `inputs` (rows × features, NaN where missing). A constant feature gets scale 1."""
        masked_inputs = np.ma.masked_invalid(np.asarray(inputs, np.float64))
        mean = masked_inputs.mean(axis=0).filled(0.0)
        std = masked_inputs.std(axis=0).filled(0.0)
        is_constant = std <= _MIN_RELATIVE_STD * np.abs(mean)
        return cls(mean, np.where(is_constant, 1.0, std))

    def transform(self, inputs: np.ndarray) -> np.ndarray:
        """Return the z-scores of `inputs` as float32, clipped to ±`MAX_Z_SCORE`, with 0 for a missing value."""
        z_scores = np.clip((inputs - self.mean) / self.scale, -MAX_Z_SCORE, MAX_Z_SCORE)
        return np.where(np.isnan(z_scores), 0, z_scores).astype(np.float32)

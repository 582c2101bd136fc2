"""The F-MLP as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fmlp_core.fuzzy.config import AmbiguityMode, TrainingConfig
from fmlp_core.fuzzy.networks import BOUNDS, DEFAULT_ALPHA, Bound, compute_exponent
from fmlp_core.fuzzy.scaling import Scaler
from fmlp_core.fuzzy.training import train_networks

_MIN_LIKELIHOOD = 1e-12  # keeps the log-likelihood finite


class FuzzyMLPClassifier(ClassifierMixin, BaseEstimator):
    """The type-II fuzzy multilayer perceptron of Ali et al., Frontiers in Medicine 7:297, 2020.

    Features are standardized, and NaN is imputed with the training mean. Two classes share one output unit; with more
    classes, each has its own.

    Args:
        hidden_layer_sizes: Number of units in each hidden layer.
        bound: The activation: sigmoid ** alpha for "lower", sigmoid ** (1 / alpha) for "upper".
        alpha: Width of the type-II sigmoid, at least 1. The value 1 gives the plain sigmoid.
        ambiguity: Use of the membership margins |u₁ − u₂|² from fuzzy c-means on a layer's inputs. "layer" multiplies
            the layer's step by their mean (Eq. 13), "sample" also weights each row's loss by its margins, and "none"
            does neither.
        min_factor: Lower limit of the margins' multiplier. With 0, as published, the first layer can stop learning if
            there are many features.
        l2: Penalty on the squared weights, relative to the cross-entropy summed over the rows.
        learning_rate: Adam's initial learning rate.
        max_iter: Number of optimizer steps.
        batch_size: Maximum number of rows in a step.
        n_init: Number of random initializations, trained in parallel. The one with the lowest training loss is kept.
        class_weight: "balanced", a weight for each class, or None for equal weights.
        random_state: Seed or generator for the initial weights and the batch order.

    Attributes:
        classes_: The class labels, in the column order of `predict_proba`.
        scaler_: The fitted feature standardization.
        network_: The selected network.
        loss_: The weighted mean cross-entropy of `network_` on the training set.
        n_iter_: Number of optimizer steps that were run.

    Examples:
        >>> xor_inputs = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> FuzzyMLPClassifier(random_state=0).fit(xor_inputs * 10, [0, 1, 1, 0] * 10).predict(xor_inputs)
        array([0, 1, 1, 0])
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = TrainingConfig.hidden_layer_sizes,
        *,
        bound: Bound = "lower",
        alpha: float = DEFAULT_ALPHA,
        ambiguity: AmbiguityMode = "layer",
        min_factor: float = TrainingConfig.min_factor,
        l2: float = 1e-4,
        learning_rate: float = TrainingConfig.learning_rate,
        max_iter: int = TrainingConfig.step_count,
        batch_size: int = TrainingConfig.batch_size,
        n_init: int = 8,
        class_weight: str | Mapping[Any, float] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.bound = bound
        self.alpha = alpha
        self.ambiguity = ambiguity
        self.min_factor = min_factor
        self.l2 = l2
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.n_init = n_init
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on the features `X` (rows × features) and the class labels `y`, and return the estimator.

        Raises:
            ValueError: A parameter is out of range, or `y` contains only one class.
        """
        config = self._build_config()
        inputs, labels = validate_data(self, X, y, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y contains only one class ({self.classes_[0]}); training requires at least two.")
        one_hot_labels = np.eye(len(self.classes_))[class_indices]
        targets = one_hot_labels[:, 1:] if len(self.classes_) == 2 else one_hot_labels
        sample_weights = compute_sample_weight(self.class_weight, labels)
        self.scaler_ = Scaler.fit(inputs)
        scaled_inputs = self.scaler_.transform(inputs)
        seed = check_random_state(self.random_state).randint(2**31)
        weights_by_network = np.tile(sample_weights, (self.n_init, 1))
        networks = train_networks(scaled_inputs, targets, weights_by_network, self.l2, config, seed)

        outputs = networks.predict(scaled_inputs)
        likelihoods = np.where(targets.T, outputs, 1 - outputs).clip(min=_MIN_LIKELIHOOD)
        losses = np.average(-np.log(likelihoods).sum(axis=1), axis=1, weights=sample_weights)
        self.network_ = networks.select_network(int(losses.argmin()))
        self.loss_ = float(losses.min())
        self.n_iter_ = config.step_count
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities (rows × classes) for the features `X`."""
        check_is_fitted(self)
        inputs = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        return self.network_.predict_probabilities(self.scaler_.transform(inputs))[0].T

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class label for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _build_config(self) -> TrainingConfig:
        """Validate the parameters, and return them as a `TrainingConfig`."""
        layer_sizes = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        constraints = {
            "hidden_layer_sizes": (bool(layer_sizes) and min(layer_sizes) >= 1, "one or more positive sizes"),
            "bound": (self.bound in BOUNDS, f"one of {BOUNDS}"),
            "alpha": (1 <= self.alpha < np.inf, "at least 1"),
            "ambiguity": (self.ambiguity in get_args(AmbiguityMode), f"one of {get_args(AmbiguityMode)}"),
            "min_factor": (0 <= self.min_factor <= 1, "between 0 and 1"),
            "l2": (self.l2 >= 0, "at least 0"),
            "learning_rate": (self.learning_rate > 0, "positive"),
            "max_iter": (self.max_iter > 0, "positive"),
            "batch_size": (self.batch_size > 0, "positive"),
            "n_init": (self.n_init > 0, "positive"),
        }
        for name, (is_valid, requirement) in constraints.items():
            if not is_valid:
                raise ValueError(f"{name} must be {requirement}, not {getattr(self, name)!r}.")
        return TrainingConfig(
            exponent=compute_exponent(self.bound, self.alpha),
            ambiguity=self.ambiguity,
            min_factor=self.min_factor,
            hidden_layer_sizes=layer_sizes,
            step_count=self.max_iter,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

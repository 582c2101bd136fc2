"""The models in the comparison. To add a baseline, add it to `BASELINES` and increment `METHOD_VERSION`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fmlp_core.evaluation.model_names import AREA, FMLP, FRAMING, MAJORITY, MLP, ModelKind, format_bound_name
from fmlp_core.evaluation.network_fitting import compute_l2_penalty, fit_balanced_networks
from fmlp_core.evaluation.splits import create_validation_masks, subsample_classes
from fmlp_core.fuzzy.config import AmbiguityMode, TrainingConfig
from fmlp_core.fuzzy.networks import BOUNDS, NetworkStack, compute_exponent
from fmlp_core.fuzzy.scaling import Scaler

Predictor = Callable[[np.ndarray], np.ndarray]  # maps rows × inputs to probabilities, as rows × classes
ParameterValue = float | str

FOLD_COUNT = 3
_L2_MULTIPLIERS = (0.25, 1.0, 4.0)
_SVM_LOGIT_SCALE = 1.5  # maps the SVM's margins at ±1 to the probabilities 0.18 and 0.82


class FitRequest(NamedTuple):
    """A value of the tuned hyperparameter, and a boolean mask of the rows to train on."""

    parameter_value: ParameterValue
    train_mask: np.ndarray


@dataclass(frozen=True)
class NetworkCandidate:
    """An F-MLP or plain MLP, whose L2 penalty is tuned."""

    name: str
    kind: ModelKind
    config: TrainingConfig
    parameter_name: str = "l2"

    def list_parameter_values(self, row_count: int, input_count: int, class_count: int) -> Sequence[ParameterValue]:
        """Return the penalties to compare for a training set of this size."""
        default_penalty = compute_l2_penalty(row_count, input_count, class_count)
        return [round(default_penalty * multiplier, 3) for multiplier in _L2_MULTIPLIERS]

    def fit_predictors(
        self, inputs: np.ndarray, labels: np.ndarray, class_count: int, requests: Sequence[FitRequest], seed: int
    ) -> list[Predictor]:
        """Return one class-balanced predictor for each of `requests`. They are trained together, as one stack."""
        l2_values, train_masks = map(np.array, zip(*requests, strict=True))
        stack = fit_balanced_networks(inputs, labels, class_count, train_masks, l2_values, self.config, seed)
        return [partial(_predict_with_network, stack.select_network(index)) for index in range(len(requests))]


@dataclass(frozen=True)
class BaselineCandidate:
    """A scikit-learn classifier with one tuned hyperparameter.

    Attributes:
        name: Stored name of the model.
        estimator: Unfitted template, which is cloned for each fit.
        parameter_name: The estimator's parameter to tune.
        parameter_values: The values to compare.
        max_rows_per_class: A larger class is subsampled to this size, to limit the fit time.
        kind: Role in the comparison.
        validation_parameters: Parameter overrides that reduce the fit time in cross-validation.
    """

    name: str
    estimator: BaseEstimator
    parameter_name: str
    parameter_values: tuple[ParameterValue, ...]
    max_rows_per_class: int = 50_000
    kind: ModelKind = ModelKind.BASELINE
    validation_parameters: Mapping[str, float] = field(default_factory=dict)

    def list_parameter_values(self, row_count: int, input_count: int, class_count: int) -> Sequence[ParameterValue]:
        """Return `parameter_values`, which do not depend on the training set."""
        return self.parameter_values

    def fit_predictors(
        self, inputs: np.ndarray, labels: np.ndarray, class_count: int, requests: Sequence[FitRequest], seed: int
    ) -> list[Predictor]:
        """Return one class-balanced predictor for each of `requests`."""
        return [self._fit_predictor(inputs, labels, class_count, request, seed) for request in requests]

    def _fit_predictor(
        self, inputs: np.ndarray, labels: np.ndarray, class_count: int, request: FitRequest, seed: int
    ) -> Predictor:
        train_indices = np.flatnonzero(request.train_mask)
        if len(np.unique(labels[train_indices])) < 2:  # a small fold can lack a class
            return lambda new_inputs: np.full((len(new_inputs), class_count), 1 / class_count)
        indices = train_indices[subsample_classes(labels[train_indices], self.max_rows_per_class, seed)]
        template = self._configure_estimator(request.parameter_value)
        if not request.train_mask.all():
            template.set_params(**self.validation_parameters)
        estimator = fit_estimator(template, inputs[indices], labels[indices], seed)
        class_sizes = np.bincount(labels[indices], minlength=class_count)
        return partial(_predict_all_classes, estimator, class_sizes)

    def _configure_estimator(self, parameter_value: ParameterValue) -> BaseEstimator:
        if isinstance(self.estimator, LogisticRegression):  # the stored setting is C, and scikit-learn takes 1 / C
            return clone(self.estimator).set_params(alpha=1 / float(parameter_value))
        return clone(self.estimator).set_params(**{self.parameter_name: parameter_value})


CandidateModel = NetworkCandidate | BaselineCandidate


def fit_estimator(template: BaseEstimator, inputs: np.ndarray, labels: np.ndarray, seed: int) -> BaseEstimator:
    """Return a seeded and fitted clone of `template`."""
    estimator = clone(template)
    if hasattr(estimator, "random_state"):
        estimator.set_params(random_state=seed)
    if isinstance(estimator, KNeighborsClassifier):
        estimator.set_params(n_neighbors=min(estimator.n_neighbors, len(inputs)))
    if isinstance(estimator, GaussianNB):
        class_count = len(np.unique(labels))
        estimator.set_params(priors=np.full(class_count, 1 / class_count))
    return estimator.fit(inputs, labels)


def predict_probabilities(estimator: BaseEstimator, inputs: np.ndarray) -> np.ndarray:
    """Return a fitted estimator's probabilities, as rows of `inputs` × the classes that it was fitted on."""
    if not isinstance(estimator, SVC):
        return estimator.predict_proba(inputs).astype(np.float64)
    logits = _SVM_LOGIT_SCALE * estimator.decision_function(inputs)
    return expit(np.column_stack([-logits, logits])) if logits.ndim == 1 else softmax(logits, axis=1)


def cross_validate_logistic_regression(
    inputs: np.ndarray, labels: np.ndarray, group_ids: np.ndarray, class_count: int, seed: int
) -> np.ndarray:
    """Return the out-of-fold probabilities (rows × classes) of a logistic regression on the unscaled `inputs`."""
    scaled_inputs = Scaler.fit(inputs).transform(inputs)
    fold_masks = create_validation_masks(labels, group_ids, FOLD_COUNT, seed)
    # C decreases with the number of inputs.
    requests = [FitRequest(min(1, 4 / inputs.shape[1]), ~mask) for mask in fold_masks]
    predictors = LOGISTIC_REGRESSION.fit_predictors(scaled_inputs, labels, class_count, requests, seed)
    probabilities = np.empty((len(labels), class_count))
    for mask, predictor in zip(fold_masks, predictors, strict=True):
        probabilities[mask] = predictor(scaled_inputs[mask])
    return probabilities


def create_type_two_candidates(ambiguity: AmbiguityMode) -> tuple[NetworkCandidate, ...]:
    """Return one F-MLP for each of `BOUNDS`, in that order."""
    return tuple(
        NetworkCandidate(
            format_bound_name(FMLP, bound),
            ModelKind.FUZZY,
            TrainingConfig(exponent=compute_exponent(bound), ambiguity=ambiguity),
        )
        for bound in BOUNDS
    )


def _predict_with_network(network: NetworkStack, inputs: np.ndarray) -> np.ndarray:
    return network.predict_probabilities(inputs)[0].T


def _predict_all_classes(estimator: BaseEstimator, class_sizes: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return probabilities with a column for each of the training `class_sizes`, which is 0 for an empty class."""
    probabilities = np.zeros((len(inputs), len(class_sizes)))
    probabilities[:, class_sizes > 0] = predict_probabilities(estimator, inputs)
    if isinstance(estimator, KNeighborsClassifier):  # it has no `class_weight`, so its votes are weighted here
        probabilities /= np.maximum(class_sizes, 1)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


LOGISTIC_REGRESSION = BaselineCandidate(
    name="Logistic regression",
    estimator=LogisticRegression(class_weight="balanced", max_iter=1000),
    parameter_name="C",
    parameter_values=(0.01, 0.1, 1.0),
)
FUZZY_MLPS = create_type_two_candidates(ambiguity="layer")
PLAIN_MLP = NetworkCandidate(MLP, ModelKind.PLAIN, TrainingConfig())
BASELINES = (
    BaselineCandidate(
        name="Stochastic gradient descent",
        estimator=SGDClassifier(loss="log_loss", class_weight="balanced"),
        parameter_name="alpha",
        parameter_values=(0.003, 0.03, 0.3),
        validation_parameters={"tol": 0.02},
    ),
    BaselineCandidate(
        name="Random forest",
        estimator=RandomForestClassifier(n_estimators=50, class_weight="balanced"),
        parameter_name="min_samples_leaf",
        parameter_values=(2, 8, 24),
        max_rows_per_class=5000,
        validation_parameters={"n_estimators": 12},
    ),
    LOGISTIC_REGRESSION,
    BaselineCandidate(
        name="K-nearest neighbours",
        estimator=KNeighborsClassifier(),
        parameter_name="n_neighbors",
        parameter_values=(5, 15, 45),
        max_rows_per_class=2500,
    ),
    BaselineCandidate(
        name="Gaussian naive Bayes",
        estimator=GaussianNB(),
        parameter_name="var_smoothing",
        parameter_values=(1e-9, 0.1, 1.0),
    ),
    BaselineCandidate(
        name="Support vector machine",
        estimator=SVC(class_weight="balanced"),
        parameter_name="C",
        parameter_values=(0.2, 1.0, 5.0),
        max_rows_per_class=1000,
    ),
    BaselineCandidate(
        name="Decision tree",
        estimator=DecisionTreeClassifier(class_weight="balanced"),
        parameter_name="max_depth",
        parameter_values=(2, 3, 5),
        max_rows_per_class=10_000,
    ),
)
MAJORITY_CONTROL = BaselineCandidate(MAJORITY, DummyClassifier(), "strategy", ("prior",), kind=ModelKind.CONTROL)
AREA_CONTROL = replace(LOGISTIC_REGRESSION, name=AREA, parameter_values=(1.0,), kind=ModelKind.CONTROL)
FRAMING_CONTROL = replace(AREA_CONTROL, name=FRAMING)

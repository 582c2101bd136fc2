"""Tuning, fitting and testing of the candidate models on one split. No choice depends on the test set."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn import config_context

from fmlp_core.evaluation.candidates import (
    AREA_CONTROL,
    BASELINES,
    FOLD_COUNT,
    FRAMING_CONTROL,
    FUZZY_MLPS,
    MAJORITY_CONTROL,
    PLAIN_MLP,
    CandidateModel,
    FitRequest,
    ParameterValue,
)
from fmlp_core.evaluation.feature_selection import select_features
from fmlp_core.evaluation.fit_result import FitResult, compute_test_metrics
from fmlp_core.evaluation.framing import AREA_MEASURE, build_framing_inputs
from fmlp_core.evaluation.metrics import ScoredLesions, estimate_auc, find_equal_error_threshold
from fmlp_core.evaluation.splits import LabeledDataset, create_validation_masks, split_train_test, subsample_classes
from fmlp_core.fuzzy.scaling import Scaler
from fmlp_core.model.inputs import build_input_matrix

MAX_TUNING_ROWS_PER_CLASS = 1000


def compare_models(dataset: LabeledDataset, train_fraction: float, seed: int) -> list[FitResult]:
    """Evaluate both F-MLPs, the plain MLP, the baselines and the three controls on the same split.

    Args:
        dataset: The labeled lesions.
        train_fraction: Target fraction of the lesions in the training set.
        seed: Seed of the split and of every model.

    Returns:
        One result for each model, in that order.
    """
    evaluator = SplitEvaluator(dataset, train_fraction, seed)
    inputs = evaluator.build_model_inputs()
    candidates: tuple[CandidateModel, ...] = (*FUZZY_MLPS, PLAIN_MLP, *BASELINES, MAJORITY_CONTROL)
    area_inputs = evaluator.split_inputs(build_input_matrix(dataset.columns, (AREA_MEASURE,)))
    framing_inputs = evaluator.split_inputs(build_framing_inputs(dataset.columns))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return [
            *(evaluator.evaluate_candidate(candidate, inputs) for candidate in candidates),
            evaluator.evaluate_candidate(AREA_CONTROL, area_inputs),
            evaluator.evaluate_candidate(FRAMING_CONTROL, framing_inputs),
        ]


class SplitInputs(NamedTuple):
    """Input matrices (rows × inputs), both standardized with the training set's statistics."""

    train: np.ndarray
    test: np.ndarray


class SplitEvaluator:
    """Evaluates any number of models with the same split, training labels and cross-validation folds.

    Args:
        dataset: The labeled lesions.
        train_fraction: Target fraction of the lesions in the training set.
        seed: Seed of the split and of every model.
        label_noise_rate: Fraction of each class's training labels to change. Test labels are never changed.
    """

    def __init__(
        self, dataset: LabeledDataset, train_fraction: float, seed: int, label_noise_rate: float = 0.0
    ) -> None:
        self._dataset, self._train_fraction, self._seed = dataset, train_fraction, seed
        self._train_indices, self._test_indices = split_train_test(dataset, train_fraction, seed)
        training_set = dataset.select_rows(self._train_indices)
        self._training_set = replace(training_set, labels=_add_label_noise(training_set, label_noise_rate, seed))

        self._tuning_indices = subsample_classes(self._training_set.labels, MAX_TUNING_ROWS_PER_CLASS, seed)
        self._tuning_labels = self._training_set.labels[self._tuning_indices]
        self._tuning_group_ids = self._training_set.group_ids[self._tuning_indices]
        self._validation_masks = create_validation_masks(self._tuning_labels, self._tuning_group_ids, FOLD_COUNT, seed)

    def build_model_inputs(self) -> SplitInputs:
        """Return the inputs of the feature set that is selected on this split's training set."""
        feature_names = select_features(self._training_set, self._seed)
        return self.split_inputs(build_input_matrix(self._dataset.columns, feature_names))

    def split_inputs(self, inputs: np.ndarray) -> SplitInputs:
        """Split and standardize `inputs`, which has a row for each lesion of the data set."""
        train_inputs = inputs[self._train_indices]
        scaler = Scaler.fit(train_inputs)
        return SplitInputs(scaler.transform(train_inputs), scaler.transform(inputs[self._test_indices]))

    def evaluate_candidate(self, candidate: CandidateModel, inputs: SplitInputs) -> FitResult:
        """Select the hyperparameter and the threshold by cross-validation, fit on the whole training set, and test."""
        dataset = self._dataset
        start_time = time.perf_counter()
        parameter_value, validation_set = self._tune_parameter(candidate, inputs.train[self._tuning_indices])
        threshold = find_equal_error_threshold(validation_set.labels, validation_set.probabilities)
        if candidate is MAJORITY_CONTROL and threshold is not None:  # its output is the class prior
            threshold = 0.5
        request = FitRequest(parameter_value, train_mask=np.ones(len(inputs.train), bool))
        (predictor,) = candidate.fit_predictors(
            inputs.train, self._training_set.labels, dataset.class_count, [request], self._seed
        )
        fit_end_time = time.perf_counter()
        probabilities = predictor(inputs.test)
        predict_end_time = time.perf_counter()

        test_set = ScoredLesions(
            dataset.labels[self._test_indices], probabilities, dataset.group_ids[self._test_indices], threshold
        )
        return FitResult(
            model=candidate.name,
            kind=candidate.kind,
            train_fraction=self._train_fraction,
            seed=self._seed,
            train_count=len(self._train_indices),
            test_count=len(self._test_indices),
            metrics=compute_test_metrics(test_set),
            threshold=threshold,
            setting=f"{candidate.parameter_name}={parameter_value}",
            validation_auc=estimate_auc(validation_set).value,
            fit_seconds=fit_end_time - start_time,
            predict_seconds=predict_end_time - fit_end_time,
            test_set=test_set if self._train_fraction == dataset.train_fractions[0] else None,
        )

    def _tune_parameter(self, candidate: CandidateModel, inputs: np.ndarray) -> tuple[ParameterValue, ScoredLesions]:
        """Return the parameter value with the highest cross-validated AUC, and its out-of-fold predictions."""
        labels, class_count = self._tuning_labels, self._dataset.class_count
        row_count, input_count = inputs.shape
        parameter_values = candidate.list_parameter_values(row_count, input_count, class_count)
        requests = [FitRequest(value, ~mask) for value in parameter_values for mask in self._validation_masks]
        predictors = iter(candidate.fit_predictors(inputs, labels, class_count, requests, self._seed))
        validation_sets = []
        for _ in parameter_values:
            probabilities = np.empty((len(inputs), class_count))
            for mask in self._validation_masks:
                probabilities[mask] = next(predictors)(inputs[mask])
            validation_sets.append(ScoredLesions(labels, probabilities, self._tuning_group_ids))
        return max(zip(parameter_values, validation_sets, strict=True), key=lambda pair: estimate_auc(pair[1]).value)


def _add_label_noise(dataset: LabeledDataset, rate: float, seed: int) -> np.ndarray:
    """Return a copy of the labels in which the fraction `rate` of each class is moved to other classes at random."""
    noisy_labels = dataset.labels.copy()
    for label in range(dataset.class_count):
        rng = np.random.default_rng(seed)
        shuffled_indices = rng.permutation(np.flatnonzero(dataset.labels == label))
        changed_indices = shuffled_indices[: int(rate * len(shuffled_indices))]
        label_offsets = rng.integers(1, dataset.class_count, len(changed_indices))
        noisy_labels[changed_indices] = (label + label_offsets) % dataset.class_count
    return noisy_labels

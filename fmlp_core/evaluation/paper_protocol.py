"""The experiment of the paper's section 10 as published, including the biases that docs/method.md lists."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from matplotlib.cbook import boxplot_stats

from fmlp_core.evaluation.aggregation import build_comparison_table
from fmlp_core.evaluation.candidates import BASELINES, BaselineCandidate, fit_estimator, predict_probabilities
from fmlp_core.evaluation.findings import describe_paper_protocol
from fmlp_core.evaluation.fit_result import FitResult, SeedAggregator, compute_test_metrics
from fmlp_core.evaluation.metrics import DEFAULT_THRESHOLD, ScoredLesions, compute_mean_roc_curve
from fmlp_core.evaluation.model_names import FMLP, MLP, UNTRAINED, ModelKind, format_bound_name
from fmlp_core.evaluation.splits import PRIMARY_TRAIN_FRACTION, LabeledDataset, split_train_test, subsample_classes
from fmlp_core.evaluation.summary import (
    BoxStatistics,
    LabelSummary,
    PaperExample,
    PaperExampleModel,
    PaperRowCounts,
    PaperSummary,
)
from fmlp_core.fuzzy.config import TrainingConfig
from fmlp_core.fuzzy.networks import BOUNDS, compute_exponent

PAPER_CONFIG = TrainingConfig(
    min_factor=0,
    train_biases=False,
    loss="squared_error",
    optimizer="gradient_descent",
    step_count=1,
    batch_size=2**31,  # the whole training set
    learning_rate=0.001,
)
_MASK_BLUR_SIGMA = 1.0  # pixels


def augment_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `mask` (height × width, 0 or 1) randomly flipped and rotated, padded so that nothing is cropped."""
    flipped_mask = np.ascontiguousarray(mask[:: rng.choice((1, -1)), :: rng.choice((1, -1))])
    input_size = np.array(mask.shape[::-1])
    transform = cv2.getRotationMatrix2D(tuple((input_size - 1) / 2), rng.uniform(0, 360), 1)
    output_size = np.ceil(np.abs(transform[:, :2]) @ input_size).astype(int)
    transform[:, 2] += (output_size - input_size) / 2
    # Rotating the binary mask would alias its edge, and a classifier could detect augmented rows by the aliasing.
    blurred_mask = cv2.GaussianBlur(flipped_mask.astype(np.float32), (0, 0), _MASK_BLUR_SIGMA)
    return (cv2.warpAffine(blurred_mask, transform, tuple(output_size)) > 0.5).view(np.uint8)


def run_paper_split(dataset: LabeledDataset, train_fraction: float, seed: int) -> list[FitResult]:
    """Evaluate every model on one split, with unscaled features and no tuning.

    As in the paper, the regular (negative) class has the target 1, and the metrics count it as positive.

    Args:
        dataset: The labeled lesions, after augmentation.
        train_fraction: Target fraction of the rows in the training set.
        seed: Seed of the split and of every model.

    Returns:
        The results of the MLP, each bound, the bound with the higher test accuracy, the untrained network and the
        baselines, in that order.
    """
    evaluator = _PaperSplitEvaluator(dataset, train_fraction, seed)
    plain_fit = evaluator.evaluate_network(MLP, ModelKind.PLAIN, PAPER_CONFIG)
    bound_fits = [
        evaluator.evaluate_network(
            format_bound_name(FMLP, bound),
            ModelKind.FUZZY,
            replace(PAPER_CONFIG, exponent=compute_exponent(bound), ambiguity="layer"),
        )
        for bound in BOUNDS
    ]
    best_fit = replace(max(bound_fits, key=lambda fit: fit.metrics["accuracy"]), model=FMLP)  # Eq. 17
    untrained_config = replace(PAPER_CONFIG, exponent=compute_exponent("lower"), step_count=0)
    untrained_fit = evaluator.evaluate_network(UNTRAINED, ModelKind.CONTROL, untrained_config)
    return [plain_fit, *bound_fits, best_fit, untrained_fit, *map(evaluator.evaluate_baseline, BASELINES)]


class _PaperSplitEvaluator:
    """Fits and tests models on one split, as `run_paper_split` describes."""

    def __init__(self, dataset: LabeledDataset, train_fraction: float, seed: int) -> None:
        self._train_fraction, self._seed = train_fraction, seed
        train_indices, test_indices = split_train_test(dataset, train_fraction, seed)
        inputs = np.column_stack([dataset.columns[name] for name in dataset.feature_names])
        is_regular = (dataset.labels == 0).astype(int)
        self._train_inputs, self._train_labels = inputs[train_indices], is_regular[train_indices]
        self._test_inputs, self._test_labels = inputs[test_indices], is_regular[test_indices]

    def evaluate_network(self, name: str, kind: ModelKind, config: TrainingConfig) -> FitResult:
        from fmlp_core.fuzzy.training import train_networks  # only the processes that fit networks import torch

        start_time = time.perf_counter()
        targets, sample_weights = self._train_labels[:, np.newaxis], np.ones((1, len(self._train_labels)))
        network = train_networks(self._train_inputs, targets, sample_weights, l2=0.0, config=config, seed=self._seed)
        fit_end_time = time.perf_counter()
        probabilities = network.predict_probabilities(self._test_inputs)[0].T
        threshold = float(probabilities[:, 1].mean())  # Eq. 15 and 16
        return self._build_result(name, kind, probabilities, threshold, start_time, fit_end_time)

    def evaluate_baseline(self, baseline: BaselineCandidate) -> FitResult:
        start_time = time.perf_counter()
        indices = subsample_classes(self._train_labels, baseline.max_rows_per_class, self._seed)
        inputs, labels = self._train_inputs[indices], self._train_labels[indices]
        estimator = fit_estimator(baseline.estimator, inputs, labels, self._seed)
        fit_end_time = time.perf_counter()
        probabilities = predict_probabilities(estimator, self._test_inputs)
        return self._build_result(
            baseline.name, baseline.kind, probabilities, DEFAULT_THRESHOLD, start_time, fit_end_time
        )

    def _build_result(
        self,
        name: str,
        kind: ModelKind,
        probabilities: np.ndarray,
        threshold: float,
        start_time: float,
        fit_end_time: float,
    ) -> FitResult:
        predict_end_time = time.perf_counter()
        # `nextafter` turns the test `probability >= threshold` into a strict inequality.
        test_set = ScoredLesions(
            self._test_labels, probabilities, np.arange(len(probabilities)), math.nextafter(threshold, math.inf)
        )
        is_primary_split = self._train_fraction == PRIMARY_TRAIN_FRACTION
        return FitResult(
            model=name,
            kind=kind,
            train_fraction=self._train_fraction,
            seed=self._seed,
            train_count=len(self._train_labels),
            test_count=len(self._test_labels),
            metrics=compute_test_metrics(test_set),
            threshold=threshold,
            fit_seconds=fit_end_time - start_time,
            predict_seconds=predict_end_time - fit_end_time,
            test_set=test_set if is_primary_split else None,
        )


def build_paper_summary(
    *,
    fingerprint: str,
    classes: tuple[str, ...],
    labels: LabelSummary,
    dataset: LabeledDataset,
    augmented_count: int,
    fits: Sequence[FitResult],
) -> PaperSummary:
    """Aggregate `fits`, the results of `run_paper_split` on `dataset` for all split ratios and seeds.

    `augmented_count` is the number of rows of `dataset` that are augmented copies. `fingerprint`, `classes` and
    `labels` are stored unchanged.
    """
    comparison = build_comparison_table(SeedAggregator(dataset), fits)
    row_count = len(dataset.labels)
    row_counts = PaperRowCounts(original=row_count - augmented_count, augmented=augmented_count, total=row_count)
    return PaperSummary(
        fingerprint=fingerprint,
        classes=classes,
        seeds=len({fit.seed for fit in fits}),
        labels=labels,
        findings=describe_paper_protocol(comparison, row_counts),
        rows=row_counts,
        comparison=comparison,
        example=_build_example(fits),
        boxes={
            measure: {
                class_name: BoxStatistics.model_validate(
                    boxplot_stats(dataset.columns[measure][dataset.labels == label])[0]
                )
                for label, class_name in enumerate(classes)
            }
            for measure in dataset.feature_names
        },
    )


def _build_example(fits: Sequence[FitResult]) -> PaperExample:
    """Return the results of the first seed's 80:20 split."""
    seed = fits[0].seed
    models = {
        fit.model: PaperExampleModel.model_validate({**fit.metrics, "roc": compute_mean_roc_curve(fit.test_set)})
        for fit in fits
        if fit.test_set is not None and fit.seed == seed
    }
    return PaperExample(seed=seed, models=models)

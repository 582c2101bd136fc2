"""The ablation study (`--study`): the effect of each fuzzy component at several rates of training label noise."""

from collections.abc import Sequence
from dataclasses import dataclass

from fmlp_core.evaluation.candidates import FUZZY_MLPS, PLAIN_MLP, NetworkCandidate, create_type_two_candidates
from fmlp_core.evaluation.comparison import SplitEvaluator
from fmlp_core.evaluation.findings import describe_ablation
from fmlp_core.evaluation.fit_result import FitResult, SeedAggregator, select_best_bound
from fmlp_core.evaluation.model_names import FMLP, MLP, ModelKind
from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_core.evaluation.summary import AblationRow, AblationSummary
from fmlp_core.fuzzy.config import TrainingConfig

LABEL_NOISE_RATES = (0.0, 0.1, 0.2, 0.3)

# Candidates by stored variant name. A variant with the type-II sigmoid has one candidate for each bound.
VARIANTS = {
    MLP: (PLAIN_MLP,),
    "Type-II sigmoid alone": create_type_two_candidates(ambiguity="none"),
    "Fuzzy step alone": (NetworkCandidate(FMLP, ModelKind.FUZZY, TrainingConfig(ambiguity="layer")),),
    "Both (Eq. 13)": FUZZY_MLPS,
    "Both, weighted by sample": create_type_two_candidates(ambiguity="sample"),
}


@dataclass(frozen=True)
class AblationResult:
    """The test results of one variant on one split."""

    variant: str
    label_noise_rate: float
    fit: FitResult


def run_ablation(dataset: LabeledDataset, label_noise_rate: float, seed: int) -> list[AblationResult]:
    """Evaluate every variant on one primary split, with the fraction `label_noise_rate` of training labels changed."""
    evaluator = SplitEvaluator(dataset, dataset.train_fractions[0], seed, label_noise_rate)
    inputs = evaluator.build_model_inputs()
    results = []
    for variant, candidates in VARIANTS.items():
        best_fit = select_best_bound(evaluator.evaluate_candidate(candidate, inputs) for candidate in candidates)
        results.append(AblationResult(variant, label_noise_rate, best_fit))
    return results


def summarize_ablation(dataset: LabeledDataset, results: Sequence[AblationResult]) -> AblationSummary:
    """Aggregate the `run_ablation` results of all `LABEL_NOISE_RATES` on `dataset` over their seeds."""

    def select_fits(variant: str, rate: float) -> list[FitResult]:
        return [result.fit for result in results if (result.variant, result.label_noise_rate) == (variant, rate)]

    aggregator = SeedAggregator(dataset)
    rows = [
        AblationRow(
            variant=variant,
            flipped=rate,
            auc=aggregator.estimate_mean("auc", select_fits(variant, rate)),
            gain=aggregator.estimate_difference("auc", select_fits(variant, rate), select_fits(MLP, rate)),
        )
        for variant in VARIANTS
        for rate in LABEL_NOISE_RATES
    ]
    seed_count = len(select_fits(MLP, LABEL_NOISE_RATES[0]))
    return AblationSummary(findings=describe_ablation(rows, seed_count), rows=rows)

"""The schemas of `summary.json`, `evaluation.json` and `paper/summary.json` in `reports/`.

Field names are the stored format, which docs/method.md describes. Fields with defaults are absent in 0.1.0 files.
Reports and runs that skip training import this module, so it must not import torch or scikit-learn.
"""

from pydantic import BaseModel, Field

from fmlp_core.evaluation.model_names import ModelKind
from fmlp_core.model.interval import ConfidenceInterval

SUMMARY_FORMAT = 1


class LabelSummary(BaseModel, frozen=True):
    """The outcome of joining a label file to the feature table."""

    file: str = Field(description="Path or URI of the label file.")
    column: str = Field(description="Name of the label column.")
    rows: int = Field(description="Number of rows in the file.")
    matched: int = Field(description="Number of images that received a label.")
    unmatched: int = Field(description="Number of rows that match no image.")
    ambiguous: int = Field(description="Number of rows that match several files.")
    blank: int = Field(description="Number of rows whose label is empty or indeterminate.")
    bad_mask: int = Field(description="Number of rows that mark the mask as wrong.")
    not_ok: int = Field(description="Number of matched images whose extraction status is not `ok`.")
    positive: int | None = Field(description="Number of lesions in the positive class; null with more than 2 classes.")
    negative: int | None = Field(description="Number of lesions in the negative class; null with more than 2 classes.")
    informative: int = Field(description="Number of lesions that uncertainty sampling selected for review.")
    counted: int = Field(description="Number of lesions on which metrics are computed.")
    groups: int = Field(description="Number of groups (patients, lesions or copies of an image) that are never split.")
    notes: list[str] = Field(description="Messages about excluded or reinterpreted rows.")
    class_counts: dict[str, int] = Field(default={}, description="Number of lesions in each class.")
    id_columns: list[str] = Field(default=[], description="Names of the columns that identified the images.")
    group_columns: list[str] = Field(default=[], description="Names of the columns that defined groups.")


class ConfusionCounts(BaseModel, frozen=True):
    """The numbers of true positives, true negatives, false positives and false negatives."""

    tp: int
    tn: int
    fp: int
    fn: int


class RocCurve(BaseModel, frozen=True):
    """True positive rates (`tpr`) at fixed false positive rates (`fpr`), starting at the origin."""

    fpr: list[float]
    tpr: list[float]


class CalibrationBin(BaseModel, frozen=True):
    """The mean predicted probability (`p`) and the positive fraction (`observed`) of `count` lesions."""

    p: float
    observed: float
    count: int


class ClassMetrics(BaseModel, frozen=True):
    """The metrics of the class `name`, which has `count` lesions, against the rest."""

    name: str
    count: int
    auc: ConfidenceInterval
    sensitivity: ConfidenceInterval
    specificity: ConfidenceInterval
    roc: RocCurve


class ModelPerformance(BaseModel, frozen=True):
    """One model's metrics on lesions that it was not trained on.

    With more than two classes, `auc`, `sensitivity`, `specificity` and `roc` are means over the classes, each against
    the rest, and `confusion` and `calibration` are pooled over them.

    Attributes:
        threshold: The model's threshold; None with more than two classes.
        intervals: Each of `metrics.METRIC_NAMES`, with its interval.
        confusion_matrix: Numbers of lesions by true class, then by predicted class.
        per_class: The metrics of each class that is present; empty with two classes.
        framing_auc: Cross-validated AUC of the framing control on the same lesions.
    """

    version: str
    auc: ConfidenceInterval
    threshold: float | None
    sensitivity: float
    specificity: float
    confusion: ConfusionCounts
    roc: RocCurve
    calibration: list[CalibrationBin]
    intervals: dict[str, ConfidenceInterval] = {}
    confusion_matrix: list[list[int]] = []
    per_class: list[ClassMetrics] = []
    framing_auc: ConfidenceInterval | None = None


class ModelSummary(ModelPerformance, frozen=True):
    """The saved ensemble's metrics: on the fixed test set if there is one, else out of bag.

    `reason` is set only if `promoted` is False.
    """

    promoted: bool
    reason: str | None


class FixedTestSet(BaseModel, frozen=True):
    """The test set of `--split-column` or `--hold-out`, and the out-of-bag AUC on the other lesions."""

    description: str
    train_count: int
    test_count: int
    out_of_bag_auc: ConfidenceInterval


class ComparisonRow(BaseModel, frozen=True):
    """One model's test metrics at one split ratio. Sizes, counts and durations are means over the seeds."""

    model: str
    kind: ModelKind
    train_fraction: float
    n_train: int
    n_test: int
    accuracy: ConfidenceInterval
    balanced_accuracy: ConfidenceInterval
    sensitivity: ConfidenceInterval
    specificity: ConfidenceInterval
    f1: ConfidenceInterval
    auc: ConfidenceInterval
    brier: ConfidenceInterval
    tp: float
    tn: float
    fp: float
    fn: float
    fit_seconds: float
    predict_seconds: float


class ModelCurves(BaseModel, frozen=True):
    """One model's mean ROC curve and pooled calibration over the test sets of the primary split ratio."""

    roc: RocCurve
    calibration: list[CalibrationBin]


class PairedDifference(BaseModel, frozen=True):
    """The F-MLP's metrics minus those of the model named `against`, paired by split."""

    train_fraction: float
    against: str
    auc: ConfidenceInterval
    balanced_accuracy: ConfidenceInterval


class BestBaseline(BaseModel, frozen=True):
    """The baseline with the highest mean test AUC at 80:20. `auc` is the F-MLP's AUC minus this baseline's."""

    model: str
    auc: ConfidenceInterval


class SubgroupMetrics(BaseModel, frozen=True):
    """Metrics of the `count` lesions whose `column` equals `value`, of which `positive` are positive.

    A metric is None if the subgroup has too few lesions of a class to estimate it. With more than two classes,
    `positive`, `sensitivity` and `specificity` are None.
    """

    column: str
    value: str
    count: int
    positive: int | None
    auc: ConfidenceInterval | None
    sensitivity: float | None
    specificity: float | None
    balanced_accuracy: ConfidenceInterval | None = None
    framing_auc: ConfidenceInterval | None = None


class AblationRow(BaseModel, frozen=True):
    """A variant's test AUC, and its `gain` over the plain MLP, with the fraction `flipped` of labels inverted."""

    variant: str
    flipped: float
    auc: ConfidenceInterval
    gain: ConfidenceInterval


class AblationSummary(BaseModel, frozen=True):
    """The results of `--study`."""

    findings: list[str]
    rows: list[AblationRow]


class TrainingSummary(BaseModel, frozen=True):
    """The results of the default protocol.

    Attributes:
        fingerprint: Hash of all inputs of the summary. Training is skipped while it is unchanged.
        classes: Names of the classes. With two, the negative class is first.
        seeds: Number of random splits at each ratio.
        labels: Outcome of reading the label file.
        features: Names of the saved ensemble's input features.
        model: Performance of the saved ensemble.
        comparison: One row for each model and split ratio.
        curves: ROC and calibration curves by model name.
        paired: Difference between the F-MLP and the plain MLP at each split ratio.
        best_baseline: Difference between the F-MLP and the best baseline.
        subgroups: Performance of the saved ensemble by subgroup.
        study: The ablation study, if it was requested.
        findings: The conclusions, as sentences.
        warnings: Reasons to distrust the metrics, as sentences that belong above the findings.
        test_set: The fixed test set; None if the splits are random.
        format: Version of the stored format.
    """

    fingerprint: str
    classes: tuple[str, ...]
    seeds: int
    labels: LabelSummary
    features: list[str]
    model: ModelSummary
    comparison: list[ComparisonRow]
    curves: dict[str, ModelCurves]
    paired: list[PairedDifference]
    best_baseline: BestBaseline
    subgroups: list[SubgroupMetrics]
    study: AblationSummary | None
    findings: list[str]
    warnings: list[str] = []
    test_set: FixedTestSet | None = None
    format: int = SUMMARY_FORMAT


class EvaluationSummary(BaseModel, frozen=True):
    """The results of scoring a frozen model.

    Attributes:
        row_count: Number of lesions on which the metrics are computed.
        group_count: Number of their groups.
        in_training_set: Number of labeled lesions that are left out because the model was trained on their group;
            None if the model's training set is unknown.
        unscored: Number of labeled lesions that are left out because they have no score.

    The other attributes are those of `TrainingSummary`.
    """

    classes: tuple[str, ...]
    labels: LabelSummary
    model: ModelPerformance
    row_count: int
    group_count: int
    in_training_set: int | None
    unscored: int
    subgroups: list[SubgroupMetrics]
    findings: list[str]
    warnings: list[str]


class PaperRowCounts(BaseModel, frozen=True):
    """The size of the data set before and after augmentation of the minority class."""

    original: int
    augmented: int
    total: int


class PaperExampleModel(ConfusionCounts, frozen=True):
    """One model's test results on the example split."""

    accuracy: float
    auc: float
    roc: RocCurve


class PaperExample(BaseModel, frozen=True):
    """Results by model name on the 80:20 split with `seed`. The paper reports a single split."""

    seed: int
    models: dict[str, PaperExampleModel]


class BoxStatistics(BaseModel, frozen=True):
    """The whiskers, quartiles and median of a box plot, named as `matplotlib.axes.Axes.bxp` requires."""

    whislo: float
    q1: float
    med: float
    q3: float
    whishi: float


class PaperSummary(BaseModel, frozen=True):
    """The results of `--protocol paper`: the contents of the paper's Tables 2 to 6 and Figures 9 and 10.

    Attributes:
        rows: Size of the data set.
        example: Results on the first 80:20 split.
        boxes: Box plot statistics by measure, then by class name.

    The other attributes are those of `TrainingSummary`.
    """

    fingerprint: str
    classes: tuple[str, ...]
    seeds: int
    labels: LabelSummary
    findings: list[str]
    rows: PaperRowCounts
    comparison: list[ComparisonRow]
    example: PaperExample
    boxes: dict[str, dict[str, BoxStatistics]]
    format: int = SUMMARY_FORMAT

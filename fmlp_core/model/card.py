"""The model card: the schema of `model.json`, and its rendering as the model's `README.md`.

Field names and their order are the stored format. The card identifies no image, so a model can be shared.
"""

from pydantic import BaseModel

from fmlp_core.model.interval import ConfidenceInterval

MODEL_FORMAT = 2
BORDER_TARGET = "border"
MEMBERS_PER_BOUND = 20  # networks in the ensemble for each bound of the type-II sigmoid


class CardLabels(BaseModel, frozen=True):
    """The source of the training labels, and the number of training lesions in each class.

    `positive` and `negative` are None with more than two classes. `class_counts` is empty in format 1.
    """

    description: str
    positive: int | None
    negative: int | None
    class_counts: dict[str, int] = {}

    @property
    def total_count(self) -> int:
        return sum(self.class_counts.values()) or (self.positive or 0) + (self.negative or 0)


class DecisionSurface(BaseModel, frozen=True):
    """The positive-class probability on a grid of the paper's two measures.

    `p[row][column]` is the probability at `convexity[row]` and `fractal_dimension[column]`.
    """

    fractal_dimension: list[float]
    convexity: list[float]
    p: list[list[float]]


class ModelCard(BaseModel, frozen=True):
    """A model's inputs, provenance and out-of-bag performance.

    Attributes:
        version: Hash of the training data and settings.
        target: Name of the predicted variable; "border" by default.
        classes: Names of the classes. With two, the negative class is first.
        features: Names of the input features, in input order.
        segmenters: Identifiers of the segmenters that produced the training masks.
        measure_versions: Values of `MEASURE_VERSION` in the training rows.
        labels: Source and class counts of the training labels.
        threshold: Minimum probability that is classified as positive; None with more than two classes.
        auc: Out-of-bag area under the ROC curve.
        sensitivity: Out-of-bag true positive rate at `threshold`.
        specificity: Out-of-bag true negative rate at `threshold`.
        quantiles: Each numeric feature's training quantiles at `drift.QUANTILE_LEVELS`, for drift detection.
        surface: Decision surface of a separate ensemble that is fitted on the paper's two measures; None with more
            than two classes.
        format: Version of the stored format.
        encoder: Identifier of the segmenter that produced the training embeddings; None if they are not an input.
        metadata_columns: The `features` that are metadata columns.
        interval_tail_count: Number of members that a lesion's interval excludes at each end.
    """

    version: str
    target: str
    classes: tuple[str, ...]
    features: list[str]
    segmenters: list[str]
    measure_versions: list[int]
    labels: CardLabels
    threshold: float | None
    auc: ConfidenceInterval
    sensitivity: float
    specificity: float
    quantiles: dict[str, list[float]]
    surface: DecisionSurface | None
    format: int = MODEL_FORMAT
    encoder: str | None = None
    metadata_columns: list[str] = []
    interval_tail_count: int = 2  # the value of format 1

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes) > 2

    @property
    def score_columns(self) -> list[str]:
        """The names of the probability columns: one for the positive class, or with more classes one for each."""
        if self.is_multiclass:  # `p_lower` and `p_upper` are the limits of the interval
            return [f"p_class_{name}" if name in ("lower", "upper") else f"p_{name}" for name in self.classes]
        return ["p_irregular" if self.target == BORDER_TARGET else "p_positive"]

    def render_markdown(self) -> str:
        """Return the card as a Markdown document."""
        rates_text = f"sensitivity is {self.sensitivity:.0%} and specificity {self.specificity:.0%}"
        if self.is_multiclass:
            prediction = f"one of {', '.join(self.classes)}, as if all were equally common"
            class_counts = ", ".join(f"{count:,} {name}" for name, count in self.labels.class_counts.items())
            threshold = f"none: the most probable class is predicted. Averaged over the classes, {rates_text}"
        else:
            negative_class, positive_class = self.classes
            prediction = f"{positive_class} against {negative_class}, as if both were equally common"
            class_counts = f"{self.labels.positive:,} {positive_class} and {self.labels.negative:,} {negative_class}"
            threshold = f"{self.threshold:.3f}, where {rates_text}"
        text_by_heading = {
            "Predicts": prediction,
            "Model": f"{MEMBERS_PER_BOUND} F-MLPs of each bound, each fitted on a bootstrap sample of the groups",
            "Labels": f"{class_counts}. {self.labels.description}",
            "Measures": f"{', '.join(self.features)} (version {', '.join(map(str, self.measure_versions))})",
            "Segmenter": ", ".join(self.segmenters),
            "Out-of-bag AUC": self.auc.format_text(),
            "Threshold": threshold,
            "Limits": "The figures hold for images like the labelled ones. A research tool, not a medical device.",
        }
        body = "".join(f"- **{heading}:** {text}\n" for heading, text in text_by_heading.items())
        return f"# Model {self.version} ({self.target})\n\n{body}"

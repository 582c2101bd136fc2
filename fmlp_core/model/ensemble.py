"""The stored classifier: a bootstrap ensemble of both bounds of the F-MLP, with inference in numpy."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from importlib.resources import files
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from pydantic import ValidationError

from fmlp_core.fuzzy.networks import BOUNDS, NetworkStack, compute_exponent
from fmlp_core.fuzzy.scaling import Scaler
from fmlp_core.model.card import MODEL_FORMAT, ModelCard
from fmlp_core.model.inputs import EMBEDDING, MEASURE_NAMES, build_input_matrix, count_inputs, is_mostly_null

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
NO_CLASS = -1  # the class index of a lesion without a score
# A new member's score lies between the 2nd and the 39th of 40 sorted members with probability 37/41, which is 90%.
INTERVAL_TAIL_COUNT = 1


class Scores(NamedTuple):
    """A model's predictions, with one element for each lesion in every array.

    A lesion whose inputs are mostly null has no score: its probabilities are NaN, and its class is `NO_CLASS`.

    Attributes:
        probability: The members' mean probability of the positive class or, with more classes, of the predicted one.
        lower: Lower limit of the central 90% interval of the members, extended to contain `probability`.
        upper: Upper limit of that interval.
        class_index: Index of the predicted class in the model's `classes`.
        is_uncertain: True where the interval contains the threshold or, with more than two classes, where more than
            `interval_tail_count` members predict another class.
        class_probabilities: The members' mean probability of every class, as lesions × classes.
    """

    probability: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    class_index: np.ndarray
    is_uncertain: np.ndarray
    class_probabilities: np.ndarray

    @property
    def has_score(self) -> np.ndarray:
        return self.class_index != NO_CLASS

    @property
    def is_positive(self) -> np.ndarray:
        """True where a model of two classes predicts the positive one."""
        return self.class_index == 1


def classify_probabilities(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return the class index for each row of `probabilities` (lesions × classes).

    It is 1 where the probability of class 1 is at least `threshold`, or the most probable class if that is None.
    """
    return probabilities.argmax(axis=1) if threshold is None else (probabilities[:, 1] >= threshold).astype(int)


@dataclass(frozen=True)
class Ensemble:
    """The learned parameters: the feature scaler, and one network stack for each of `BOUNDS`, in that order."""

    scaler: Scaler
    stacks: tuple[NetworkStack, ...]

    def predict_members(self, inputs: np.ndarray) -> np.ndarray:
        """Return the class probabilities (members × classes × rows) for unscaled `inputs` (rows × inputs)."""
        scaled_inputs = self.scaler.transform(inputs)
        return np.concatenate([stack.predict_probabilities(scaled_inputs) for stack in self.stacks])

    def to_tensors(self) -> dict[str, np.ndarray]:
        """Return the parameters under their stored names: "mean", "scale" and "<bound>.<layer index>"."""
        layers = {
            f"{bound}.{layer_index}": layer
            for bound, stack in zip(BOUNDS, self.stacks, strict=True)
            for layer_index, layer in enumerate(stack.layers)
        }
        return {"mean": self.scaler.mean, "scale": self.scaler.scale, **layers}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        """Return the ensemble whose `to_tensors` result is `tensors`."""
        layer_count = sum(name.startswith(BOUNDS[0]) for name in tensors)
        stacks = tuple(
            NetworkStack(tuple(tensors[f"{bound}.{index}"] for index in range(layer_count)), compute_exponent(bound))
            for bound in BOUNDS
        )
        return cls(Scaler(tensors["mean"], tensors["scale"]), stacks)


@dataclass(frozen=True)
class Model:
    """A trained ensemble with its model card."""

    ensemble: Ensemble
    card: ModelCard

    @property
    def version(self) -> str:
        return self.card.version

    @property
    def features(self) -> list[str]:
        return self.card.features

    @property
    def threshold(self) -> float | None:
        return self.card.threshold

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes. With two, the negative class is first."""
        return self.card.classes

    def predict(self, columns: Mapping[str, ArrayLike | None]) -> Scores:
        """Score lesions from their features.

        Args:
            columns: For each of `features`, an array of values or a single lesion's value. A null is imputed with the
                training mean; if over half of a lesion's inputs are null, it has no score. With an "encoder" column,
                an embedding from another encoder than the model's counts as null.

        Returns:
            The scores. A lesion's scores are bitwise identical in any batch.
        """
        feature_columns = {name: columns[name] for name in self.features}
        if EMBEDDING in feature_columns and "encoder" in columns:
            is_comparable = np.asarray(columns["encoder"], dtype=object) == self.card.encoder
            embeddings = np.asarray(columns[EMBEDDING], dtype=object)
            feature_columns[EMBEDDING] = np.where(is_comparable, embeddings, np.array(None))
        inputs = build_input_matrix(feature_columns, self.features)
        member_probabilities = self.ensemble.predict_members(inputs)
        member_probabilities[:, :, is_mostly_null(inputs)] = np.nan
        # Not `mean(axis=0)`, whose summation order is different for a batch of one lesion.
        class_probabilities = (reduce(np.add, member_probabilities) / len(member_probabilities)).T
        class_indices = classify_probabilities(class_probabilities, self.threshold)

        scored_classes, row_indices = class_indices if self.threshold is None else 1, np.arange(len(inputs))
        probability = class_probabilities[row_indices, scored_classes]
        sorted_probabilities = np.sort(member_probabilities[:, scored_classes, row_indices], axis=0)
        tail_count = self.card.interval_tail_count
        lower_limits = np.minimum(sorted_probabilities[tail_count], probability)
        upper_limits = np.maximum(sorted_probabilities[-1 - tail_count], probability)
        if self.threshold is None:
            is_uncertain = (member_probabilities.argmax(axis=1) != class_indices).sum(axis=0) > tail_count
        else:
            is_uncertain = (lower_limits <= self.threshold) & (self.threshold <= upper_limits)
        class_indices[np.isnan(probability)] = NO_CLASS
        return Scores(probability, lower_limits, upper_limits, class_indices, is_uncertain, class_probabilities)

    def to_files(self) -> dict[str, bytes]:
        """Return the file contents by name, in write order. The card is last: its presence marks a complete model."""
        metadata = {"format": str(self.card.format)}
        card = self.card.model_dump(mode="json", exclude_unset=self.card.format < MODEL_FORMAT)
        return {
            WEIGHTS_FILE: safetensors.numpy.save(self.ensemble.to_tensors(), metadata=metadata),
            CARD_FILE: json.dumps(card, indent=1).encode(),
        }

    @classmethod
    def from_files(cls, read_file: Callable[[str], bytes]) -> Self:
        """Load a model from the files that `to_files` produced.

        Args:
            read_file: Function that returns a file's content, given its name.

        Raises:
            ValueError: The model is damaged or incompatible. The message is a clause that gives the cause and the
                remedy, for the caller to prefix with the model's location.
        """
        try:
            card = _parse_card(read_file(CARD_FILE))
            ensemble = Ensemble.from_tensors(safetensors.numpy.load(read_file(WEIGHTS_FILE)))
        except (KeyError, TypeError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            raise ValueError(f"it is damaged ({error}); restore it or train again") from error
        if unknown_features := set(card.features) - {*MEASURE_NAMES, EMBEDDING, *card.metadata_columns}:
            raise ValueError(f"this fmlp does not measure {', '.join(sorted(unknown_features))}; train again")
        if (card.threshold is None) != card.is_multiclass:
            raise ValueError(f"it is damaged ({CARD_FILE} has no valid threshold); restore it or train again")
        if count_inputs(card.features) != len(ensemble.scaler.mean):
            raise ValueError(
                f"{CARD_FILE} lists {len(card.features)} features, but {WEIGHTS_FILE} has {len(ensemble.scaler.mean)} "
                "inputs; restore it or train again"
            )
        return cls(ensemble, card)


def _parse_card(content: bytes) -> ModelCard:
    document = json.loads(content)
    # Check the format first: a newer card may not match this schema.
    if document["format"] > MODEL_FORMAT:
        raise ValueError(f"it has format {document['format']}, and this fmlp reads up to {MODEL_FORMAT}; upgrade")
    try:
        return ModelCard.model_validate(document)
    except ValidationError as error:
        field_path = ".".join(map(str, error.errors()[0]["loc"]))
        raise ValueError(f"it is damaged ({CARD_FILE} has no valid {field_path}); restore it or train again") from error


@cache
def load_shipped_model() -> Model:
    """Return the border model that is bundled with fmlp."""
    directory = files("fmlp_core") / "shipped" / "border"
    return Model.from_files(lambda name: (directory / name).read_bytes())

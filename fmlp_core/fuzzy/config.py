"""The hyperparameters of F-MLP training."""

from dataclasses import dataclass
from typing import Literal

AmbiguityMode = Literal["layer", "sample", "none"]
LossName = Literal["cross_entropy", "squared_error"]
OptimizerName = Literal["adam", "gradient_descent"]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Architecture and optimizer settings. The defaults give the plain MLP.

    Attributes:
        exponent: Power applied to every sigmoid; see `networks.compute_exponent`. 1 gives the plain sigmoid.
        ambiguity: Use of the c-means membership margins of a layer's inputs. "layer" multiplies the layer's step by
            their mean (Eq. 13), "sample" also weights each row's loss by its margins, and "none" skips c-means.
        min_factor: Lower limit of that multiplier. With many features the two centers merge and every margin is 0,
            which would freeze the layer.
        hidden_layer_sizes: Number of units in each hidden layer.
        train_biases: If False, all biases stay 0, as in the paper.
        loss: Loss function, which is summed over the rows.
        deep_layer_l2_ratio: L2 penalty of the layers after the first, relative to that of the first. A sigmoid's slope
            is at most 1/4, so the full penalty on every layer would make a constant network optimal.
        deep_layer_gain: If set, the initial weights of the layers after the first are multiplied by it, and their
            biases center them. Near zero weights, the loss decreases with their third power and the penalty increases
            with their square, so a network that starts there learns slowly or stays constant.
        optimizer: "adam" with a decaying learning rate, or "gradient_descent" with a constant one.
        step_count: Number of optimizer steps.
        batch_size: Maximum number of rows in a step.
        learning_rate: Initial learning rate.
        decay_fraction: Final fraction of the steps, in which Adam's learning rate decreases linearly to 0.
        first_moment_rate: Adam's 1 − β₁.
        second_moment_rate: Adam's 1 − β₂.
        adam_epsilon: Lower limit of the denominator of Adam's step.
    """

    exponent: float = 1.0
    ambiguity: AmbiguityMode = "none"
    min_factor: float = 0.1
    hidden_layer_sizes: tuple[int, ...] = (4, 2)
    train_biases: bool = True
    loss: LossName = "cross_entropy"
    deep_layer_l2_ratio: float = 0.01
    deep_layer_gain: float | None = None
    optimizer: OptimizerName = "adam"
    step_count: int = 500
    batch_size: int = 1024
    learning_rate: float = 0.1
    decay_fraction: float = 1 / 3
    first_moment_rate: float = 0.1
    second_moment_rate: float = 0.01
    adam_epsilon: float = 1e-12

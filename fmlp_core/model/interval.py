"""The confidence interval that accompanies every reported estimate."""

from pydantic import BaseModel, Field

CHANCE_AUC = 0.5


class ConfidenceInterval(BaseModel, frozen=True):
    """A point estimate with its 95% confidence interval."""

    mean: float = Field(description="Point estimate.")
    low: float = Field(description="Lower limit of the 95% confidence interval.")
    high: float = Field(description="Upper limit of the 95% confidence interval.")

    def format_text(self, number_format: str = ".2f") -> str:
        """Return the interval as text, with the format specification `number_format` applied to each number.

        >>> ConfidenceInterval(mean=0.85, low=0.812, high=0.888).format_text()
        '0.85 (95% interval 0.81 to 0.89)'
        """
        mean, low, high = (format(value, number_format) for value in (self.mean, self.low, self.high))
        return f"{mean} (95% interval {low} to {high})"

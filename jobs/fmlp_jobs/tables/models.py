"""The model store: the location of each target's models and training results in the output directory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel

from fmlp_core.evaluation.summary import EvaluationSummary, PaperSummary, TrainingSummary
from fmlp_core.model.card import BORDER_TARGET as BORDER_TARGET
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_document, read_parquet, serialize_json, serialize_parquet

if TYPE_CHECKING:
    import pyarrow as pa

    from fmlp_core.model.ensemble import Model

SHIPPED_VERSION = "shipped"  # names the bundled border model in --model and in `fmlp promote`
LABELS_FILE = "labels.parquet"

_CURRENT_MODEL_FILE = "current.json"
_SUMMARY_FILE = "summary.json"
_METRICS_FILE = "metrics.parquet"
_HELDOUT_FILE = "heldout.parquet"
_EVALUATION_FILE = "evaluation.json"


class CurrentModel(BaseModel, frozen=True):
    """The schema of `models/current.json`. `manual` is True if `fmlp promote` selected the model."""

    version: str
    manual: bool = False


@dataclass(frozen=True)
class Target:
    """A predicted variable and its stored results.

    Attributes:
        output_directory: The root of all results.
        name: The subdirectory of `targets/` that holds this target's results; None for the border, whose results are
            directly in `output_directory`.
    """

    output_directory: Location
    name: str | None = None

    @property
    def directory(self) -> Location:
        return self.output_directory / "targets" / self.name if self.name else self.output_directory

    @property
    def models_directory(self) -> Location:
        return self.directory / "models"

    @property
    def reports_directory(self) -> Location:
        return self.directory / "reports"

    @property
    def paper_reports_directory(self) -> Location:
        return self.reports_directory / "paper"

    @property
    def score_column(self) -> str:
        """The column of the predictions table that holds the positive-class probability."""
        return "p_positive" if self.name else "p_irregular"

    def list_model_versions(self) -> list[str]:
        """Return the sorted versions of the models that were written completely."""
        from fmlp_core.model.ensemble import CARD_FILE

        paths = (entry.path.partition("/") for entry in self.models_directory.walk())
        return sorted(version for version, _, file_name in paths if file_name == CARD_FILE)

    def read_current_model(self) -> CurrentModel | None:
        """Return the last promotion, or None if there was none."""
        return read_document(self.models_directory / _CURRENT_MODEL_FILE, CurrentModel)

    def read_current_version(self) -> str | None:
        """Return the version of the last promoted model, or None if there is none or it is the shipped model."""
        current_model = self.read_current_model()
        return current_model.version if current_model and current_model.version != SHIPPED_VERSION else None

    def promote_model(self, version: str, *, is_manual: bool = False) -> None:
        """Make the stored model `version` the default model for predictions."""
        current_model = CurrentModel(version=version, manual=is_manual)
        (self.models_directory / _CURRENT_MODEL_FILE).write(serialize_json(current_model))

    def read_evaluation(self) -> EvaluationSummary | None:
        """Return the results of the last evaluation of a frozen model, or None if there is none."""
        return read_document(self.reports_directory / _EVALUATION_FILE, EvaluationSummary)

    def write_evaluation(self, summary: EvaluationSummary) -> Location:
        """Replace the results of the last evaluation, and return their file."""
        location = self.reports_directory / _EVALUATION_FILE
        location.write(serialize_json(summary))
        return location

    def read_training_summary(self) -> TrainingSummary | None:
        """Return the results of the last completed training run, or None if there is none."""
        return read_document(self.reports_directory / _SUMMARY_FILE, TrainingSummary)

    def read_paper_summary(self) -> PaperSummary | None:
        """Return the results of the last completed run of `--protocol paper`, or None if there is none."""
        return read_document(self.paper_reports_directory / _SUMMARY_FILE, PaperSummary)

    def read_heldout_scores(self) -> "pa.Table | None":
        """Return the out-of-bag score of each lesion of the last training run, or None if there is none."""
        return read_parquet(self.reports_directory / _HELDOUT_FILE) if self.read_training_summary() else None

    def read_labels(self) -> "pa.Table | None":
        """Return the newest label of every image from all training runs, or None if there was none."""
        location = self.reports_directory / LABELS_FILE
        return read_parquet(location) if location.get_version() else None

    def write_training_results(
        self,
        summary: TrainingSummary,
        *,
        metrics: "pa.Table",
        heldout_scores: "pa.Table",
        labels: "pa.Table",
        is_refit: bool = False,
    ) -> None:
        """Replace the training results, and promote the already saved model if `summary.model.promoted` is True.

        The summary is the commit marker. It is deleted first and written last, so that an interrupted write never
        leaves a summary with the tables of another run. The current model's `manual` flag is preserved if the new
        model has the same version or is a refit (`is_refit`).
        """
        summary_file = self.reports_directory / _SUMMARY_FILE
        summary_file.delete()
        for file_name, table in {_METRICS_FILE: metrics, _HELDOUT_FILE: heldout_scores, LABELS_FILE: labels}.items():
            (self.reports_directory / file_name).write(serialize_parquet(table))
        if summary.model.promoted:
            version, previous_model = summary.model.version, self.read_current_model()
            is_manual = (
                previous_model is not None and previous_model.manual and (is_refit or previous_model.version == version)
            )
            self.promote_model(version, is_manual=is_manual)
        summary_file.write(serialize_json(summary))

    def write_paper_results(self, summary: PaperSummary, *, metrics: "pa.Table") -> None:
        """Replace the results of `--protocol paper`. The summary is the commit marker, so it is written last."""
        summary_file = self.paper_reports_directory / _SUMMARY_FILE
        summary_file.delete()
        (self.paper_reports_directory / _METRICS_FILE).write(serialize_parquet(metrics))
        summary_file.write(serialize_json(summary))


def resolve_target(output_directory: Location, requested_name: str | None, trained_name: str | None = None) -> Target:
    """Return the target named by --target (`requested_name`), else by this run's labels, else the border."""
    name = requested_name or trained_name
    return Target(output_directory, None if name == BORDER_TARGET else name)


def list_targets(output_directory: Location) -> list[Target]:
    """Return the border, followed by every other target that has stored results, sorted by name."""
    paths = (entry.path for entry in (output_directory / "targets").walk())
    names = {path.partition("/")[0] for path in paths if "/" in path}
    return [Target(output_directory, name) for name in (None, *sorted(names))]


def save_model(model: "Model", directory: Location) -> None:
    """Write the README, weights and card of `model` to `directory`. The card is the commit marker, written last."""
    (directory / "README.md").write(model.card.render_markdown().encode())
    for file_name, content in model.to_files().items():
        (directory / file_name).write(content)


def load_model(directory: Location) -> "Model":
    """Return the model in `directory`. Raise UsageError if it is incomplete, corrupt or incompatible."""
    from fmlp_core.model.ensemble import Model

    try:
        return Model.from_files(lambda file_name: (directory / file_name).read())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(
            f"{directory} contains no complete model. Set --model to a model directory, or train again."
        ) from error
    except ValueError as error:
        raise UsageError(f"Cannot use the model in {directory}: {error}.") from error

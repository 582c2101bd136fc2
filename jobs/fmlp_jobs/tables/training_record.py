"""A model's training record: its labels, lesions and options, which are stored in `models/<version>/`.

Release 0.1.0 stored only `splits.parquet` there. It stored the other files in `reports/`, for the last training only.
"""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_document, read_parquet, serialize_json, serialize_parquet
from fmlp_jobs.tables.features import open_features_table, resolve_moved_uris
from fmlp_jobs.tables.models import LABELS_FILE, Target

SPLITS_FILE = "splits.parquet"

_LESIONS_FILE = "training_set.parquet"
_SETTINGS_FILE = "training.json"


class TrainingSettings(BaseModel, frozen=True):
    """The schema of `training.json`: the values of the options of `fmlp train` with these names."""

    label_column: str | None = None
    positive: tuple[str, ...] = ()
    multiclass: bool = False
    group_column: str | None = None
    features: tuple[str, ...] = ()
    split_column: str | None = None
    hold_out: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    study: bool = False
    seeds: int = 10
    seed: int = 0


@dataclass(frozen=True)
class TrainingRecord:
    """The files that describe the training of the model in `directory`, which predicts `target`.

    A model may have been copied without these files, so every read method can return None.
    """

    target: Target
    directory: Location

    def write(self, settings: TrainingSettings, labels: pa.Table, lesions: pa.Table) -> None:
        """Store the options, the normalized label file, and the table that `read_lesions` describes."""
        (self.directory / _SETTINGS_FILE).write(serialize_json(settings))
        (self.directory / LABELS_FILE).write(serialize_parquet(labels))
        (self.directory / _LESIONS_FILE).write(serialize_parquet(lesions))

    def read_settings(self) -> TrainingSettings | None:
        """Return the options of the training."""
        if settings := read_document(self.directory / _SETTINGS_FILE, TrainingSettings):
            return settings
        summary = self.target.read_training_summary()
        if summary and self.directory.uri == (self.target.models_directory / summary.model.version).uri:
            return TrainingSettings(features=tuple(summary.features), study=bool(summary.study), seeds=summary.seeds)
        return None

    def find_labels(self) -> Location | None:
        """Return the model's normalized label file."""
        if (self.directory / LABELS_FILE).get_version():
            return self.directory / LABELS_FILE
        return self.target.reports_directory / LABELS_FILE if self.read_settings() else None

    def has_lesions(self) -> bool:
        """Return True if `read_lesions` returns a table."""
        return any((self.directory / name).get_version() for name in (_LESIONS_FILE, SPLITS_FILE))

    def read_lesions(self) -> pa.Table | None:
        """Return one row for each lesion that the model was fitted on.

        The columns are `uri`, `content_hash`, the grouping columns and, where they are known, `class_index`,
        `counted` and the out-of-bag `probabilities` of all classes.
        """
        if (self.directory / _LESIONS_FILE).get_version():
            return read_parquet(self.directory / _LESIONS_FILE)
        return self._rebuild_lesions() if self.has_lesions() else None

    def migrate(self) -> None:
        """Store the record of a model of release 0.1.0, before a new training replaces its files in `reports/`."""
        if (self.directory / _LESIONS_FILE).get_version():
            return
        settings, label_file, lesions = self.read_settings(), self.find_labels(), self.read_lesions()
        if settings and label_file and lesions:
            self.write(settings, read_parquet(label_file), lesions)

    def _rebuild_lesions(self) -> pa.Table:
        """Identify the lesions of `splits.parquet` in the features table: by URI, or else by image id."""
        splits = read_parquet(self.directory / SPLITS_FILE, ["uri", "image_id"])
        lesions = splits.group_by(["uri", "image_id"]).aggregate([])
        uris = lesions["uri"].cast(pa.string())
        features = open_features_table(self.target.output_directory)
        images = features.scan(["uri", "image_id", "content_hash", "perceptual_hash"])
        assert images is not None
        image_indices = pc.coalesce(
            pc.index_in(resolve_moved_uris(uris, features), images["uri"]),
            pc.index_in(lesions["image_id"], images["image_id"]),
        )
        table = images.take(image_indices)
        label_file, heldout_scores = self.find_labels(), self.target.read_heldout_scores()
        if label_file is None or heldout_scores is None:
            return table
        labels = read_parquet(label_file)
        labels = labels.take(pc.index_in(uris, labels["uri"].cast(pa.string())))
        heldout_scores = heldout_scores.take(pc.index_in(uris, heldout_scores["uri"].cast(pa.string())))
        columns = {
            "patient": labels["patient"],
            "lesion": labels["lesion"],
            "class_index": heldout_scores["positive"].cast(pa.int16()),
            "counted": heldout_scores["counted"],
            "probabilities": pa.array(
                [[1 - probability, probability] for probability in heldout_scores["p"].to_pylist()]
            ),
        }
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)

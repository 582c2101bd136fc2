"""The user's labels of each target, joined to the features."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.inputs.label_store import read_saved_labels
from fmlp_jobs.tables.models import LABELS_FILE, Target
from fmlp_jobs.tables.saved_labels import (
    bind_labels_to_content,
    create_empty_labels,
    get_saved_labels_location,
    get_submitted_labels_location,
    read_submitted_labels,
)
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.columns import Column, ColumnKind
from fmlp_jobs.viewer.feature_columns import FeatureColumns
from fmlp_jobs.viewer.prediction_columns import get_column_prefix


class LabelColumns:
    """One version of the `label` column of `target`: the label saved in the viewer, or else the one trained on.

    Attributes:
        versions: The storage versions of the files that contain the labels.
    """

    def __init__(self, target: Target, features: FeatureColumns, cache: MemoryCache) -> None:
        self._target, self._features, self._cache = target, features, cache
        self._name = f"{get_column_prefix(target)}label"
        output_directory = target.output_directory
        self._training_version = (
            target.name,
            (target.reports_directory / LABELS_FILE).get_version(),
            None if target.name else get_submitted_labels_location(output_directory).get_version(),
        )
        self._saved_version = None if target.name else get_saved_labels_location(output_directory).get_version()
        self.versions = (self._training_version, self._saved_version)

    def list_columns(self) -> list[Column]:
        return [
            Column(self._name, ColumnKind.TEXT, "Your input", "The label saved in the viewer, or used in training.")
        ]

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        def join_labels() -> pa.Table:
            labels = pa.concat_tables([self.read_saved_labels(), self.read_training_labels()])
            content_hashes = self._features.read_part(part_index, ["content_hash"])["content_hash"]
            return pa.table({self._name: labels["label"].take(pc.index_in(content_hashes, labels["content_hash"]))})

        key = ("labels", part_index, self._features.versions[part_index], self.versions)
        return self._cache.get_or_load(key, join_labels)

    def read_saved_labels(self) -> pa.Table:
        """Return the `content_hash` and `label` of each label that was saved in the viewer."""

        def load_labels() -> pa.Table:
            has_file = self._saved_version is not None
            return _select_labels(read_saved_labels(self._target.output_directory)[0] if has_file else None)

        return self._cache.get_or_load(("saved labels", self._saved_version), load_labels)

    def read_training_labels(self) -> pa.Table:
        """Return the `content_hash` and `label` of each label that training last read."""

        def load_labels() -> pa.Table:
            target = self._target
            if target.name is None:
                return _select_labels(read_submitted_labels(target.output_directory))
            labels = target.read_labels()
            return _select_labels(labels and bind_labels_to_content(target.output_directory, labels))

        return self._cache.get_or_load(("training labels", self._training_version), load_labels)


def _select_labels(labels: pa.Table | None) -> pa.Table:
    schema = pa.schema({"content_hash": pa.string(), "label": pa.string()})
    labels = (labels or create_empty_labels()).select(schema.names).cast(schema)
    return labels.filter(pc.not_equal(labels["label"], ""))

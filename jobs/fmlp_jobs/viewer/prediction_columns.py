"""The columns of a target's `predictions/`, joined to the features by `uri`."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.predictions import open_predictions_table
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.columns import Column, escape_operators, get_column_kind
from fmlp_jobs.viewer.feature_columns import FeatureColumns

_KEY_COLUMNS = ("image_id", "uri")


def get_column_prefix(target: Target) -> str:
    """Return the start of the names of the columns of `target`, such as "melanoma.". The border has none."""
    return f"{target.name}." if target.name else ""


class PredictionColumns:
    """One version of the predictions of `target`.

    Their `label` is named `predicted_label`, because `label` is the user's. The added column `prediction` is the same
    class or else "uncertain", so that its values do not overlap.

    Attributes:
        versions: The storage version of each part.
    """

    def __init__(self, target: Target, features: FeatureColumns, cache: MemoryCache) -> None:
        self.target = target
        self._features, self._cache = features, cache
        self._table = open_predictions_table(target)
        self.versions = self._table.versions

    def list_columns(self) -> list[Column]:
        group = f"Prediction of {self.target.name}" if self.target.name else "Prediction"
        return [
            Column(field.name, kind, group) for field in self._read_schema() if (kind := get_column_kind(field.type))
        ]

    def list_score_columns(self) -> list[str]:
        """Return the names of the probability columns: one with two classes, and otherwise one for each class."""
        prefix = f"{get_column_prefix(self.target)}p_"
        interval_names = (f"{prefix}lower", f"{prefix}upper")
        return [name for name in self._read_schema().names if name.startswith(prefix) and name not in interval_names]

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        key = (self.target.name, part_index, self._features.versions[part_index], self.versions.get(part_index))
        rows = self._cache.get_or_load(("predictions", *key), lambda: self._join_part(part_index))
        schema = self._read_schema()
        # While `predict` is running, parts may come from models with different columns.
        return pa.table(
            {
                name: rows[name] if name in rows.column_names else pa.nulls(len(rows), schema.field(name).type)
                for name in names
            }
        )

    def _read_schema(self) -> pa.Schema:
        if not self.versions:
            return pa.schema([])
        part_index, version = next(iter(self.versions.items()))
        return self._cache.get_or_load(
            ("prediction schema", self.target.name, version),
            lambda: self._convert_columns(self._table.read_part(part_index)).schema,
        )

    def _join_part(self, part_index: int) -> pa.Table:
        uris = self._features.read_part(part_index, ["uri"])["uri"]
        if part_index not in self.versions:
            return pa.table({"uri": uris})
        rows = self._table.read_part(part_index)
        return self._convert_columns(rows).take(pc.index_in(uris, rows["uri"].cast(uris.type)))

    def _convert_columns(self, rows: pa.Table) -> pa.Table:
        columns = {"prediction": pc.if_else(rows["uncertain"], "uncertain", rows["label"].cast(pa.string()))}
        for name in rows.drop_columns(_KEY_COLUMNS).column_names:
            columns["predicted_label" if name == "label" else escape_operators(name)] = rows[name]
        return pa.table({get_column_prefix(self.target) + name: cells for name, cells in columns.items()})

"""Resolution of `--features` to the names of a model's inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from fmlp_core.border.measures import FEATURE_SETS
from fmlp_core.model.inputs import EMBEDDING, MEASURE_NAMES
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import normalize_name
from fmlp_jobs.inputs.labeled_lesions import LabeledLesions
from fmlp_jobs.tables.features import FEATURES_SCHEMA

_BORDER_FEATURES = FEATURE_SETS["full"]
_ALL_MEASURE_FEATURES = tuple(dict.fromkeys((*_BORDER_FEATURES, *FEATURE_SETS["abcd"])))


class FeatureSets(NamedTuple):
    """The preferred input features, and alternatives that replace them if they score clearly higher in training."""

    preferred: tuple[str, ...]
    fallbacks: tuple[tuple[str, ...], ...] = ()

    @property
    def metadata_columns(self) -> list[str]:
        return [name for name in self.preferred if name not in MEASURE_NAMES and name != EMBEDDING]


def resolve_features(requested_names: Sequence[str], lesions: LabeledLesions) -> FeatureSets:
    """Return the features that `requested_names`, the values of --features, select.

    By default, the border has its own measures, and another target has every feature that `lesions` provide.

    Raises:
        UsageError: If a name is unknown or is the label column, or if the feature is not available for `lesions`.
    """
    if requested_names:
        names = (feature for name in requested_names for feature in _expand_name(name, lesions))
        feature_sets = FeatureSets(tuple(dict.fromkeys(names)))
        if error_detail := _describe_unavailable_feature(feature_sets.preferred, lesions):
            raise UsageError(
                f"--features {','.join(requested_names)} cannot be used: {error_detail}. "
                "Run fmlp extract on the whole of each SOURCE, with the shipped segmenter or one trained from it."
            )
        return feature_sets
    if lesions.labels.classes.target is None:
        return FeatureSets(_BORDER_FEATURES)
    extended_feature_sets = ((*_ALL_MEASURE_FEATURES, EMBEDDING), _ALL_MEASURE_FEATURES)
    preferred_features, *fallback_feature_sets = (
        *(names for names in extended_feature_sets if not _describe_unavailable_feature(names, lesions)),
        _BORDER_FEATURES,
    )
    return FeatureSets(preferred_features, tuple(fallback_feature_sets))


def _expand_name(requested_name: str, lesions: LabeledLesions) -> tuple[str, ...]:
    name = normalize_name(requested_name)
    if name in FEATURE_SETS:
        return FEATURE_SETS[name]
    if name in MEASURE_NAMES or name == EMBEDDING:
        return (name,)
    column = lesions.columns.find_column(name)
    if column is None:
        raise UsageError(
            f"--features {requested_name} is unknown. Use {', '.join(FEATURE_SETS)}, {EMBEDDING}, a measure, or a "
            f"numeric label or metadata column ({', '.join(lesions.columns.names)})."
        )
    if column == lesions.labels.classes.column:
        raise UsageError(f"--features {requested_name} is the label column, which a model must not see. Remove it.")
    if column in FEATURES_SCHEMA.names:
        raise UsageError(f"--features {requested_name} is also a column of features/. Rename the metadata column.")
    return (column,)


def _describe_unavailable_feature(names: Sequence[str], lesions: LabeledLesions) -> str | None:
    table = lesions.table
    if EMBEDDING in names:
        if null_count := table[EMBEDDING].null_count:
            return f"{null_count:,} labelled lesion(s) have no embedding"
        if len(pc.unique(table["encoder"])) > 1:
            return "the embeddings of the labelled lesions come from several segmenters"
    null_measures = (name for name in names if name in MEASURE_NAMES and table[name].null_count == len(table))
    return next((f"no labelled lesion has a value of {name}" for name in null_measures), None)

"""The values that the report's histograms show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fmlp_jobs.reporting.class_groups import ClassGroup
from fmlp_jobs.reporting.statistics import LesionColumns, get_float_column
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.tables.partitioned import PartitionedTable

MAX_SAMPLED_PARTS = 5


@dataclass(frozen=True)
class MeasureSample:
    """The values of some lesions by measure name, and the classes of the same lesions."""

    measures: dict[str, np.ndarray]
    groups: list[ClassGroup]

    @property
    def lesion_count(self) -> int:
        return sum(int(group.is_member.sum()) for group in self.groups)


def read_measure_sample(
    features: PartitionedTable, measure_names: Sequence[str], lesions: LesionColumns, groups: Sequence[ClassGroup]
) -> MeasureSample:
    """Read `measure_names` for the members of `groups` in at most `MAX_SAMPLED_PARTS` parts of `features`.

    The parts are evenly spaced in the sequence of members, so parts with many members are preferred.
    """
    member_indices = np.flatnonzero(np.any([group.is_member for group in groups], axis=0))
    member_part_indices = lesions.part_index[member_indices]
    part_indices = np.unique(member_part_indices)
    if len(part_indices) > MAX_SAMPLED_PARTS:
        midpoints = (np.arange(MAX_SAMPLED_PARTS) + 0.5) / MAX_SAMPLED_PARTS * len(member_part_indices)
        part_indices = np.unique(member_part_indices[midpoints.astype(int)])
    sampled_indices = member_indices[np.isin(member_part_indices, part_indices)]

    def read_part_values(part_index: int) -> np.ndarray:
        row_indices = lesions.row_index[sampled_indices[lesions.part_index[sampled_indices] == part_index]]
        rows = features.read_part(part_index, ["status", *measure_names]).take(row_indices)
        return np.array([get_float_column(rows, name) for name in measure_names])

    values = np.hstack([np.empty((len(measure_names), 0)), *map_in_threads(read_part_values, part_indices.tolist())])
    return MeasureSample(
        measures=dict(zip(measure_names, values, strict=True)),
        groups=[replace(group, is_member=group.is_member[sampled_indices]) for group in groups],
    )

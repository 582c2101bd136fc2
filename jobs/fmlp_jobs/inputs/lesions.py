"""Reading of selected lesions from the features table, with their metadata."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import MEASURES
from fmlp_core.model.inputs import EMBEDDING
from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.config.metadata import MetadataOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import GROUP_COLUMNS
from fmlp_jobs.inputs.groups import GROUP_FEATURE_COLUMNS, assign_group_ids
from fmlp_jobs.inputs.labels import Labels, read_labels
from fmlp_jobs.inputs.metadata import load_metadata, scan_images
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.storage import ConflictError, Location
from fmlp_jobs.tables.corrections import CorrectionStore, is_in_set
from fmlp_jobs.tables.features import FEATURES_SCHEMA, FLAG_FIELDS, open_features_table
from fmlp_jobs.tables.model_compatibility import PROVENANCE_COLUMNS
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN
from fmlp_jobs.tables.row_status import RowStatus

# The columns from which `find_groups` computes the group of a lesion.
LINK_COLUMNS = (*GROUP_FEATURE_COLUMNS, *GROUP_COLUMNS)

_LESION_COLUMNS = {
    *("uri", "image_id", "width", "height", "correction", EMBEDDING, *GROUP_FEATURE_COLUMNS, *PROVENANCE_COLUMNS),
    *(column.name for column in (*MEASURES, *FLAG_FIELDS)),
}
_LESION_SCHEMA = pa.schema(field for field in FEATURES_SCHEMA if field.name in _LESION_COLUMNS)


def create_no_features_error(output_directory: Location) -> UsageError:
    """Return the error for an output directory that has no features table."""
    return UsageError(f"{output_directory} has no features. Create them with: fmlp extract SOURCE {output_directory}")


class LesionReader:
    """An index of the images in an output directory.

    Args:
        output_directory: The job's OUT.
        config: The options that name metadata files in addition to the stored ones.

    Attributes:
        images: The `MATCH_COLUMNS` and the part index of every row that is not `missing`, in the table's order.
        is_ok: For each of `images`, True if it has a measured lesion and is not excluded.
        metadata: The metadata of `images`.

    Raises:
        UsageError: If there are no features, or a metadata file is invalid.
    """

    def __init__(self, output_directory: Location, config: MetadataOptions | None = None) -> None:
        self._features, self._corrections = open_features_table(output_directory), CorrectionStore(output_directory)
        rows = scan_images(self._features)
        if rows is None:
            raise create_no_features_error(output_directory)
        is_missing = pc.equal(rows["status"], RowStatus.MISSING).to_numpy()
        part_indices = rows[PART_INDEX_COLUMN].to_numpy()
        self._row_indices = (np.arange(len(rows)) - part_indices.searchsorted(part_indices))[~is_missing]
        self._missing_images = rows.filter(is_missing)
        self.images = rows.filter(~is_missing) if is_missing.any() else rows
        self.is_ok = pc.equal(self.images["status"], RowStatus.OK).to_numpy()
        self.metadata = load_metadata(output_directory, self.images, config)

    def read_labels(self, config: LabelOptions) -> Labels:
        """Match the label files of `config` to `images`."""
        return read_labels(config, self.images, self._missing_images, self.metadata)

    def read_lesions(self, image_indices: np.ndarray) -> pa.Table:
        """Return the features of `images` at the ascending `image_indices`. A column that a part lacks is null.

        Memory use depends on the number of selected rows, and not on the table's size.

        Raises:
            ConflictError: If another run has moved these rows since this object was created.
        """
        part_indices = self.images[PART_INDEX_COLUMN].to_numpy()[image_indices]
        row_indices = self._row_indices[image_indices]

        def read_rows(part_index: int) -> pa.Table:
            part = self._features.read_part(part_index, _LESION_SCHEMA.names)
            return part.take(row_indices[(part_indices == part_index) & (row_indices < len(part))])

        parts = map_in_threads(read_rows, np.unique(part_indices).tolist())
        table = pa.concat_tables([_LESION_SCHEMA.empty_table(), *parts], promote_options="default")
        if not table["uri"].equals(self.images["uri"].take(image_indices)):
            raise ConflictError(f"another run has changed {self._features.directory}")
        return table

    def find_pending_changes(self, lesions: pa.Table) -> np.ndarray:
        """Return True for each of `lesions` whose exclusion or corrected mask no extraction has applied yet."""
        content_hashes = lesions["content_hash"]
        is_excluded = is_in_set(content_hashes, self._corrections.read_exclusions())
        is_corrected = is_in_set(content_hashes, self._corrections.list_corrected_hashes())
        return pc.or_(is_excluded, pc.and_(is_corrected, lesions["correction"].is_null())).to_numpy()


def _select_link_columns(rows: pa.Table) -> pa.Table:
    """Return those `LINK_COLUMNS` that `rows` has."""
    return rows.select([name for name in LINK_COLUMNS if name in rows.column_names])


def find_training_overlap(rows: pa.Table, training_lesions: pa.Table) -> np.ndarray:
    """Return True for each of `rows` that is in the group of one of `training_lesions`, by their `LINK_COLUMNS`."""
    tables = [_select_link_columns(table).replace_schema_metadata() for table in (rows, training_lesions)]
    group_ids = assign_group_ids(pa.concat_tables(tables, promote_options="permissive"))
    return np.isin(group_ids[: len(rows)], group_ids[len(rows) :])

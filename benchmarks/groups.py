"""How well training groups repeat photographs without their ids, and how long it takes on many rows.

fmlp extract HAM10000/images OUT
python benchmarks/groups.py OUT HAM10000/HAM10000_metadata.csv
"""

import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fmlp_core.segmentation.embedding import EMBEDDING_SIZE, encode_embedding
from fmlp_jobs.inputs.groups import GROUP_FEATURE_COLUMNS, assign_group_ids

TIMED_ROW_COUNT = 100_000


def count_pairs(rows: pd.DataFrame, columns: list[str]) -> int:
    """Return the number of pairs of `rows` that are equal in `columns`."""
    group_sizes = rows.groupby(columns).size()
    return int((group_sizes * (group_sizes - 1) // 2).sum())


@click.command(help=__doc__)
@click.argument("out", type=Path)
@click.argument("metadata", type=Path)
def main(out: Path, metadata: Path) -> None:
    features = pq.read_table(out / "features", columns=["image_id", *GROUP_FEATURE_COLUMNS])
    rows = pd.DataFrame({"image_id": features["image_id"], "group": assign_group_ids(features)})
    rows = rows.merge(pd.read_csv(metadata)[["image_id", "lesion_id"]])
    merged_lesion_ids = rows["lesion_id"][rows.groupby("group")["lesion_id"].transform("nunique") > 1]
    print(f"Repeat pairs grouped: {count_pairs(rows, ['lesion_id', 'group'])} of {count_pairs(rows, ['lesion_id'])}")
    print(f"Lesions merged with another: {merged_lesion_ids.nunique()} of {rows['lesion_id'].nunique()}")

    embeddings = np.random.default_rng(0).normal(size=(TIMED_ROW_COUNT, EMBEDDING_SIZE))
    timed_rows = pa.table({"embedding": list(map(encode_embedding, embeddings))})
    start_time = time.process_time()
    assign_group_ids(timed_rows)
    print(f"Searching {TIMED_ROW_COUNT:,} embeddings: {time.process_time() - start_time:.1f} CPU seconds")


if __name__ == "__main__":
    main()

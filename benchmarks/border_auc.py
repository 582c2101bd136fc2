"""Cross-validated AUC of the border measures, with the choice among them made inside the folds.

Usage: python benchmarks/border_auc.py OUT LABELS
OUT is an output directory of `fmlp extract`. LABELS is a CSV of image id, then `regular` or `irregular`.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fmlp_core.border.measures import FEATURE_SETS, MEASURES, build_feature_matrix

FOLD_COUNT = 5
MEASURE_NAMES = [measure.name for measure in MEASURES]


def read_labeled_rows(out: Path, labels: Path) -> pd.DataFrame:
    """Return a row for each labeled image. Images without a lesion are kept, with null measures."""
    ratings = pd.read_csv(labels, header=0, usecols=[0, 1], names=["image_id", "label"], dtype=str)
    if not ratings.label.isin(["regular", "irregular"]).all():
        raise click.UsageError(f"The second column of {labels} must hold only `regular` and `irregular`.")
    rows = ratings.merge(pd.read_parquet(out / "features", columns=["image_id", *MEASURE_NAMES]), validate="one_to_one")
    click.echo(
        f"{len(rows)} of {len(ratings)} labels matched; {rows.convexity.isna().sum()} have no measurable outline."
    )
    if (rows.label.value_counts().reindex(["regular", "irregular"], fill_value=0) < 2 * FOLD_COUNT).any():
        raise click.UsageError(f"Each class needs {2 * FOLD_COUNT} labels that match an image in {out}.")
    return rows


def compute_fold_aucs(rows: pd.DataFrame, names: Sequence[str], select_features: bool, repeats: int) -> np.ndarray:
    """Cross-validate logistic regression. Imputation, scaling, selection and tuning use only the training folds."""
    pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), SelectKBest(), LogisticRegression())
    parameter_grid = {
        "selectkbest__k": [4, 8, 16, "all"] if select_features else ["all"],
        "logisticregression__alpha": [100, 10, 1],
    }
    outer_splitter = RepeatedStratifiedKFold(n_splits=FOLD_COUNT, n_repeats=repeats, random_state=0)
    grid_search = GridSearchCV(pipeline, parameter_grid, scoring="roc_auc", cv=3)
    return cross_val_score(
        grid_search, build_feature_matrix(rows, names), rows.label == "irregular", scoring="roc_auc", cv=outer_splitter
    )


@click.command(help=__doc__)
@click.argument("out", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("labels", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(out: Path, labels: Path, repeats: int) -> None:
    rows = read_labeled_rows(out, labels)
    click.echo(f"\n| Measures | AUC, mean of {repeats} × {FOLD_COUNT} folds | SD over folds |\n|---|---|---|")
    for title, measure_names, select_features in (
        ("Lesion area alone", ["area_fraction"], False),
        ("The paper's two, plain", ["fractal_dimension_plain", "convexity_plain"], False),
        ("The paper's two (`paper`)", FEATURE_SETS["paper"], False),
        ("`full`", FEATURE_SETS["full"], False),
        (f"Chosen inside each fold from all {len(MEASURE_NAMES)}", MEASURE_NAMES, True),
    ):
        fold_aucs = compute_fold_aucs(rows, measure_names, select_features, repeats)
        click.echo(f"| {title} | {fold_aucs.mean():.3f} | {fold_aucs.std():.3f} |")


if __name__ == "__main__":
    main()

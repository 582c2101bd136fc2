"""The charts of the report, and a cache of their SVG.

Importing matplotlib and drawing take longer than the rest of a small report. A scheduled run without new data reads
the cache instead, so this module imports matplotlib only when it draws.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ValidationError

from fmlp_core.evaluation.model_names import FMLP, MLP
from fmlp_core.evaluation.summary import EvaluationSummary, TrainingSummary
from fmlp_core.model.card import ModelCard
from fmlp_jobs.reporting.class_groups import ClassGroup
from fmlp_jobs.reporting.headline import count_evaluated_lesions
from fmlp_jobs.reporting.measure_samples import MeasureSample
from fmlp_jobs.reporting.model_names import FMLP_LOWER, FMLP_UPPER
from fmlp_jobs.reporting.page import SvgChart
from fmlp_jobs.reporting.palette import DEFAULT_STYLE
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import serialize_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CACHE_FILE_NAME = ".chart-cache.json"


@dataclass(frozen=True)
class ChartInputs:
    """All data that the report's charts depend on.

    Attributes:
        main_sample: The paper's and the model's measures.
        further_sample: The other measures.
        mask_quality: One value for each lesion.
        training: The summary of the last training, if any.
        evaluation: The summary of the last evaluation, if any.
        card: The card of the model that scored the lesions, if any.
    """

    main_sample: MeasureSample
    further_sample: MeasureSample
    mask_quality: np.ndarray
    training: TrainingSummary | None
    evaluation: EvaluationSummary | None
    card: ModelCard | None

    @property
    def summaries(self) -> dict[str, TrainingSummary | EvaluationSummary]:
        """The summaries that exist, by the prefix of their charts' names."""
        summaries = {"training": self.training, "evaluation": self.evaluation}
        return {prefix: summary for prefix, summary in summaries.items() if summary}


class _ChartCache(BaseModel):
    charts_by_key: dict[str, dict[str, SvgChart]]


def create_standalone_figures(inputs: ChartInputs) -> dict[str, "Figure"]:
    """Plot the charts of `--figures` for which `inputs` has data, by name. They depend on no caption or table."""
    from fmlp_jobs.reporting.charts import plot_histogram
    from fmlp_jobs.reporting.table_charts import plot_auc_intervals, plot_confusion_matrix

    figures = _create_model_figures(inputs)
    for name, values in inputs.main_sample.measures.items():
        axis_label = name.replace("_", " ").capitalize()
        if histogram := plot_histogram(f"Histogram of {name}", values, inputs.main_sample.groups, axis_label):
            figures[f"histogram_{name}"] = histogram
    for prefix, summary in inputs.summaries.items():
        figures[f"{prefix}_confusion"] = plot_confusion_matrix("Confusion matrix", summary.model, summary.classes)
        if rows := [
            (f"{item.column}: {item.value} ({item.count:,})", item.auc) for item in summary.subgroups if item.auc
        ]:
            overall_row = (f"All lesions ({count_evaluated_lesions(summary):,})", summary.model.auc)
            figures[f"{prefix}_subgroups"] = plot_auc_intervals("AUC by subgroup", [overall_row, *rows])
    if training := inputs.training:
        primary_fraction = training.paired[0].train_fraction
        rows = [(row.model, row.auc) for row in training.comparison if row.train_fraction == primary_fraction]
        figures["comparison_auc"] = plot_auc_intervals("AUC by model", rows)
    return figures


def _create_histograms(*samples: MeasureSample) -> dict[str, "Figure"]:
    from fmlp_jobs.reporting.charts import plot_histogram

    return {
        f"histogram_{name}": histogram
        for sample in samples
        for name, values in sample.measures.items()
        if (histogram := plot_histogram(f"Histogram of {name}", values, sample.groups))
    }


def _create_model_figures(inputs: ChartInputs) -> dict[str, "Figure"]:
    from fmlp_jobs.reporting import charts

    figures, sample = {}, inputs.main_sample
    if inputs.card and inputs.card.surface:
        figures["decision_surface"] = charts.plot_decision_surface(inputs.card.surface, sample.measures, sample.groups)
    for prefix, summary in inputs.summaries.items():
        figures[f"{prefix}_roc"] = charts.plot_model_roc("ROC curve", summary.model, summary.classes)
        figures[f"{prefix}_calibration"] = charts.plot_calibration(
            "Calibration", {FMLP: summary.model.calibration}, _get_positive_class(summary)
        )
    if training := inputs.training:
        title_suffix = "on the test set" if training.test_set else "at 80:20"
        roc_curves = {name: curves.roc for name, curves in training.curves.items()}
        calibration_curves = {name: training.curves[name].calibration for name in (FMLP_LOWER, FMLP_UPPER, MLP)}
        figures["comparison_roc"] = charts.plot_roc_curves(f"ROC curves {title_suffix}", roc_curves)
        figures["comparison_calibration"] = charts.plot_calibration(
            f"Calibration {title_suffix}", calibration_curves, _get_positive_class(training)
        )
    return figures


def _get_positive_class(summary: TrainingSummary | EvaluationSummary) -> str | None:
    return summary.classes[1] if len(summary.classes) == 2 else None


def render_report_charts(inputs: ChartInputs, cache_directory: Location) -> dict[str, SvgChart]:
    """Return the page's charts for which `inputs` has data, by name, using the cache in `cache_directory`.

    The charts of `further_sample` are cached separately, because a few new rows in a large table rarely change it.
    """
    all_lesions = ClassGroup("lesions", DEFAULT_STYLE, np.ones(len(inputs.mask_quality), bool))
    main_samples = (inputs.main_sample, MeasureSample({"mask_quality": inputs.mask_quality}, [all_lesions]))
    plot_functions: dict[str, Callable[[], dict[str, Figure]]] = {
        _compute_cache_key(main_samples, (inputs.training, inputs.evaluation, inputs.card)): lambda: (
            _create_histograms(*main_samples) | _create_model_figures(inputs)
        ),
        _compute_cache_key([inputs.further_sample], ()): lambda: _create_histograms(inputs.further_sample),
    }
    cache_file, cached_charts = cache_directory / CACHE_FILE_NAME, {}
    with suppress(FileNotFoundError, ValidationError):
        cached_charts = _ChartCache.model_validate_json(cache_file.read()).charts_by_key
    charts_by_key = {
        key: cached_charts[key] if key in cached_charts else _render_figures(create_figures())
        for key, create_figures in plot_functions.items()
    }
    if charts_by_key.keys() != cached_charts.keys():
        cache_file.write(serialize_json(_ChartCache(charts_by_key=charts_by_key)))
    return {name: chart for charts in charts_by_key.values() for name, chart in charts.items()}


def _render_figures(figures: dict[str, "Figure"]) -> dict[str, SvgChart]:
    from fmlp_jobs.reporting.svg import render_svg

    return {name: render_svg(figure) for name, figure in figures.items()}


def _compute_cache_key(samples: Sequence[MeasureSample], documents: Sequence[BaseModel | None]) -> str:
    """Hash the arguments and this package's source code. A submitted job has no package version to use instead."""
    digest = hashlib.sha256()
    for source_file in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source_file.read_bytes())
    for document in documents:
        digest.update(document.model_dump_json().encode() if document else b"null")
    for sample in samples:
        for name, values in (*sample.measures.items(), *((group.name, group.is_member) for group in sample.groups)):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()

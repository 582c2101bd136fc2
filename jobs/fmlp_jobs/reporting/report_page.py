"""The report of a target: `reports/index.html`, and its charts as files."""

import logging

from fmlp_core.border.measures import FEATURE_SETS, MEASURES
from fmlp_jobs.reporting.class_groups import group_by_class
from fmlp_jobs.reporting.drift import find_drift
from fmlp_jobs.reporting.gallery import build_gallery
from fmlp_jobs.reporting.headline import ModelResults, count_evaluated_lesions, read_model_results
from fmlp_jobs.reporting.history import read_run_history
from fmlp_jobs.reporting.measure_samples import MeasureSample, read_measure_sample
from fmlp_jobs.reporting.page import write_page
from fmlp_jobs.reporting.report_charts import ChartInputs, create_standalone_figures, render_report_charts
from fmlp_jobs.reporting.statistics import compute_report_statistics
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.report import ReportResult
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.drift import DriftSummary, write_drift_summary
from fmlp_jobs.tables.features import FEATURES_SCHEMA, FLAG_FIELDS, open_features_table
from fmlp_jobs.tables.models import Target

logger = logging.getLogger(__name__)

_COLUMN_DESCRIPTIONS = {measure.name: measure.formula for measure in MEASURES} | {
    field.name: field.metadata[b"meaning"].decode().replace("`", "")
    for field in (*FLAG_FIELDS, FEATURES_SCHEMA.field("mask_quality"))
}


def write_report(run: RunContext, target: Target, include_images: bool, figures: str | None = None) -> ReportResult:
    """Write the report of `target`.

    Args:
        run: The current run. The result is also assigned to `run.record.report`.
        target: The target to report on.
        include_images: If False, fetch no image and show only outlines.
        figures: The path or URI of a directory for the charts as files, or None to write none.

    Raises:
        UsageError: If a figure would replace a file that fmlp did not write. The page is written first.
    """
    page = target.reports_directory / "index.html"
    with run.time_stage("report"):
        features, results = open_features_table(run.output_directory), read_model_results(target)
        card = results.scoring.model if results.scoring else None
        main_names, further_names = _partition_measure_names(results)
        statistics = compute_report_statistics(features, target, results, main_names)
        lesions = statistics.lesions
        gallery = build_gallery(lesions, card, features, run, include_images)
        drift = find_drift(lesions, card) if card else None
        class_source, groups = group_by_class(lesions, results.training, card)
        chart_inputs = ChartInputs(
            main_sample=MeasureSample(lesions.measures, groups),
            further_sample=read_measure_sample(features, further_names, lesions, groups),
            mask_quality=lesions.mask_quality,
            training=results.training,
            evaluation=results.evaluation,
            card=card,
        )
        history = read_run_history(run, target.name, statistics.newest_run_id)
        write_page(
            page,
            "report.html",
            target=target,
            current_record=run.record,
            results=results,
            headline=results.select_headline(history.is_evaluation_newest),
            count_evaluated_lesions=count_evaluated_lesions,
            card=card,
            statistics=statistics,
            gallery=gallery,
            drift=drift,
            charts=render_report_charts(chart_inputs, cache_directory=target.reports_directory),
            class_source=class_source,
            main_sample=chart_inputs.main_sample,
            further_sample=chart_inputs.further_sample,
            history=history,
            has_paper_report=target.read_paper_summary() is not None,
            column_descriptions=_COLUMN_DESCRIPTIONS,
        )

    drifted_names = [measure_drift.measure for measure_drift in drift.measures] if drift else []
    if card:
        write_drift_summary(target, DriftSummary(model=card.version, measures=drifted_names))
    result = run.record.report = ReportResult(page=page.uri, drifted=drifted_names)
    logger.info("Report: %s", page)
    if drifted_names:
        logger.warning("  These measures have drifted from the model's training set: %s.", ", ".join(drifted_names))
    for error, count in gallery.image_error_counts.items():
        logger.warning("  %d thumbnail(s) show only the outline: %s.", count, error)
    if figures:
        with run.time_stage("figures"):
            result.figures = _write_figures(chart_inputs, target, figures)
    return result


def _partition_measure_names(results: ModelResults) -> tuple[list[str], list[str]]:
    """Return the names of the paper's and the model's measures, which are read for every lesion, and the others."""
    model = results.scoring.model if results.scoring else results.training
    main_names = {*FEATURE_SETS["paper"], *(model.features if model else FEATURE_SETS["full"])}
    names = [measure.name for measure in MEASURES]
    return [name for name in names if name in main_names], [name for name in names if name not in main_names]


def _write_figures(chart_inputs: ChartInputs, target: Target, directory: str) -> list[str]:
    from fmlp_jobs.reporting.figure_files import write_figure_files

    prefix = f"{target.name}_" if target.name else ""  # several targets can share a directory
    figures = {prefix + name: figure for name, figure in create_standalone_figures(chart_inputs).items()}
    location = resolve_location(directory)
    uris = write_figure_files(figures, location)
    logger.info("Figures: %d, each as PDF and PNG: %s", len(figures), location)
    return uris

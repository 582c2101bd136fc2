"""The report of `--protocol paper`: the paper's Tables 2 to 6 and Figures 9 and 10, with an untrained control."""

import pyarrow as pa

from fmlp_core.evaluation.model_names import MLP, UNTRAINED
from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.charts import plot_boxes, plot_roc_curves
from fmlp_jobs.reporting.model_names import FMLP_LOWER
from fmlp_jobs.reporting.page import write_page
from fmlp_jobs.reporting.statistics import count_generated_images
from fmlp_jobs.reporting.svg import render_svg
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.models import Target

_ROC_TITLES = {
    MLP: "(A) Standard neural network",
    FMLP_LOWER: "(B) F-MLP, lower sigmoid",
    UNTRAINED: "Untrained network",
}


def write_paper_report(target: Target, uris: pa.ChunkedArray) -> Location:
    """Write `reports/paper/index.html` from the stored summary of `target`, and return its location.

    `uris` are the images that the protocol was run on.

    Raises:
        UsageError: If the paper's protocol has not been run for `target`.
    """
    summary = target.read_paper_summary()
    if summary is None:
        raise UsageError(f"{target.directory} has no results of the paper's protocol. Run fmlp train --protocol paper.")
    page = target.paper_reports_directory / "index.html"
    write_page(
        page,
        "paper.html",
        summary=summary,
        generated_count=count_generated_images(uris),
        box_charts=[render_svg(plot_boxes(measure_name, boxes)) for measure_name, boxes in summary.boxes.items()],
        roc_charts={
            name: render_svg(plot_roc_curves(title, {name: summary.example.models[name].roc}))
            for name, title in _ROC_TITLES.items()
        },
    )
    return page

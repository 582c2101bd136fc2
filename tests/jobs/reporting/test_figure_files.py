import shutil

import pytest
from PIL import Image

import fmlp_jobs
from fmlp_core.evaluation.summary import RocCurve
from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.charts import plot_roc_curves
from fmlp_jobs.reporting.figure_files import write_figure_files
from fmlp_jobs.storage import resolve_location
from tests.support.paths import REPOSITORY_ROOT
from tests.support.report_page import skip_charts


def write_roc_files(directory, true_positive_rate):
    figure = plot_roc_curves("ROC", {"model": RocCurve(fpr=[0, 0.2, 1], tpr=[0, true_positive_rate, 1])})
    write_figure_files({"roc": figure}, resolve_location(str(directory)))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_report_writes_every_figure_as_pdf_with_truetype_fonts_and_as_png(tmp_path):
    output_directory = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")
    with skip_charts():
        uris = fmlp_jobs.report(output_directory, no_images=True, figures=tmp_path / "figures")["report"]["figures"]
    assert sorted(uris) == sorted(map(str, (tmp_path / "figures").glob("[a-z]*")))
    for name in ("training_roc", "training_confusion", "comparison_auc", "histogram_convexity", "decision_surface"):
        content = (tmp_path / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
        with Image.open(tmp_path / f"figures/{name}.png") as image:
            assert image.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_previously_written_figures_are_overwritten(tmp_path):
    write_roc_files(tmp_path, 0.7)
    first_files = read_files(tmp_path)
    write_roc_files(tmp_path, 0.9)
    assert all(read_files(tmp_path)[name] != first_files[name] for name in ("roc.pdf", "roc.png"))


@pytest.mark.parametrize("was_written_before", [False, True])
def test_unrecognized_or_edited_file_raises_and_nothing_is_written(tmp_path, was_written_before):
    if was_written_before:
        write_roc_files(tmp_path, 0.7)
    (tmp_path / "roc.png").write_bytes(b"the user's file")
    expected_files = read_files(tmp_path)
    with pytest.raises(UsageError, match=r"roc\.png was not written by fmlp"):
        write_roc_files(tmp_path, 0.9)
    assert read_files(tmp_path) == expected_files

"""The report and the labeling page in headless Chromium."""

import csv
import shutil

import pandas as pd
import pytest

import fmlp_jobs
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from tests.support.archive import encode_image, get_generated_lesion, read_table, write_lesion_images
from tests.support.browser import DESKTOP_WIDTH, PHONE_WIDTH, download_file, launch_chromium, open_page
from tests.support.fast_training import skip_comparison

HTML_NAME = "<img src=x onerror=alert(1)><!--<script>"
# Image ids that require escaping in HTML or CSV, with the seed of each lesion. Odd seeds are irregular.
SPECIAL_NAME_SEEDS = {HTML_NAME: 101, '=HYPERLINK("x"),1': 102, "'+é; 1": 103}
PLAIN_NAME_COUNT = 44
LESION_COUNT = PLAIN_NAME_COUNT + len(SPECIAL_NAME_SEEDS)
SKIPPED_COUNT = 5

parametrize_width = pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def press_true_label_key(page):
    image_id = page.text_content("#image-id")
    seed = SPECIAL_NAME_SEEDS.get(image_id) or int(image_id[-3:])
    page.keyboard.press("i" if seed % 2 else "r")


@pytest.fixture(scope="module")
def unlabeled_output(tmp_path_factory):
    """The output directory of `fmlp run` without labels."""
    image_directory = write_lesion_images(tmp_path_factory.mktemp("images"), range(PLAIN_NAME_COUNT))
    for image_id, seed in SPECIAL_NAME_SEEDS.items():
        image, _ = get_generated_lesion(seed)
        (image_directory / f"{image_id}.jpg").write_bytes(encode_image(image))
    (image_directory / f"{HTML_NAME} invalid.jpg").write_bytes(b"invalid")
    output_directory = tmp_path_factory.mktemp("output")
    fmlp_jobs.run(image_directory, output_directory)
    return output_directory


@pytest.fixture(scope="module")
def labeled_output(browser, unlabeled_output, tmp_path_factory):
    """A copy of `unlabeled_output`, trained on the labeling page's CSV with one bad mask and five lesions skipped."""
    output_directory = shutil.copytree(unlabeled_output, tmp_path_factory.mktemp("labeled") / "output")
    fmlp_jobs.review(output_directory)
    with open_page(browser, (output_directory / "reports/review.html").as_uri()) as page:
        pending_keys = ["b"] + ["s"] * SKIPPED_COUNT
        for _ in range(LESION_COUNT):
            if pending_keys and page.text_content("#image-id") not in SPECIAL_NAME_SEEDS:
                page.keyboard.press(pending_keys.pop())
            else:
                press_true_label_key(page)
        page.reload()
        assert page.is_visible("#completion-message")
        label_file = download_file(page, "#save-button", output_directory / "labels.csv")
    with skip_comparison():
        fmlp_jobs.train(output_directory, label_file, seeds=2)
    fmlp_jobs.predict(output_directory)
    return output_directory


def read_training_summary(output_directory):
    return Target(resolve_location(str(output_directory))).read_training_summary()


@parametrize_width
def test_unlabeled_report_shows_counts_and_escapes_file_names(browser, unlabeled_output, width):
    predictions = read_table(unlabeled_output, "predictions")
    irregular_count = ((predictions["label"] == "irregular") & ~predictions["uncertain"]).sum()
    with open_page(browser, (unlabeled_output / "reports/index.html").as_uri(), width) as page:
        assert f"Of {LESION_COUNT + 1} files, {irregular_count} score as irregular" in page.inner_text("h1")
        assert HTML_NAME in page.inner_text("#failures")
        assert page.locator("#gallery image").count() >= 12
        assert page.locator("img, script").count() == 0


def test_no_images_option_omits_all_images(unlabeled_output, tmp_path):
    output_directory = shutil.copytree(unlabeled_output, tmp_path / "output")
    report_file = output_directory / "reports/index.html"
    assert "data:image/jpeg" in report_file.read_text()
    fmlp_jobs.report(output_directory, no_images=True)
    assert "data:image/jpeg" not in report_file.read_text()


@parametrize_width
def test_review_hides_prediction_until_answered_and_supports_reload_and_undo(browser, unlabeled_output, width):
    fmlp_jobs.review(unlabeled_output, count=8)
    with open_page(browser, (unlabeled_output / "reports/review.html").as_uri(), width) as page:
        first_image_id = page.text_content("#image-id")
        assert "The model" not in page.inner_text("body")
        page.keyboard.press("o")
        assert page.get_attribute("#outline-toggle", "aria-pressed") == "false"
        assert page.is_hidden("#current-thumbnail path")

        press_true_label_key(page)
        assert "The model" in page.inner_text("body")
        second_image_id = page.text_content("#image-id")
        page.reload()
        assert (page.text_content("#image-id"), page.text_content("#progress-text")) == (second_image_id, "2 of 8")

        page.keyboard.press("u")
        assert page.text_content("#image-id") == first_image_id != second_image_id
        assert "The model" not in page.inner_text("body")


def test_saved_csv_has_no_formulas_and_trains_without_edits(labeled_output):
    with (labeled_output / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row.values())
    assert {row["selection"] for row in rows} == {"random", "informative"}

    labels = read_training_summary(labeled_output).labels
    assert (labels.matched, labels.bad_mask, labels.unmatched) == (LESION_COUNT - SKIPPED_COUNT - 1, 1, 0)
    heldout_scores = pd.read_parquet(labeled_output / "reports/heldout.parquet").set_index("image_id")
    expected_classes = [seed % 2 == 1 for seed in SPECIAL_NAME_SEEDS.values()]
    assert heldout_scores.loc[list(SPECIAL_NAME_SEEDS), "positive"].tolist() == expected_classes


def test_second_review_offers_unlabeled_lesions_and_csv_includes_previous_labels(browser, labeled_output, tmp_path):
    assert fmlp_jobs.review(labeled_output)["review"]["lesions"] == SKIPPED_COUNT
    with open_page(browser, (labeled_output / "reports/review.html").as_uri()) as page:
        press_true_label_key(page)
        second_labels = pd.read_csv(download_file(page, "#save-button", tmp_path / "second.csv"))
    pd.testing.assert_frame_equal(second_labels[:-1], pd.read_csv(labeled_output / "labels.csv"))


@parametrize_width
def test_labeled_report_shows_findings_and_named_charts(browser, labeled_output, width):
    with open_page(browser, (labeled_output / "reports/index.html").as_uri(), width) as page:
        for finding in read_training_summary(labeled_output).findings:
            assert finding in page.inner_text("#overview")
        assert "the metrics are computed on" in page.inner_text("#overview .selection-notice")
        assert "80:20" in page.inner_text("#comparison")
        assert "not a medical device" in page.inner_text("footer")
        for title in ("Histogram of convexity", "ROC curve", "Calibration at 80:20"):
            assert page.get_by_role("img", name=title, exact=True).is_visible()
        element_ids = page.eval_on_selector_all("[id]", "elements => elements.map(element => element.id)")
        assert len(element_ids) == len(set(element_ids))

"""The labels in the review page's CSV, across pages, trainings and output directories."""

import shutil

import pandas as pd
import pytest

import fmlp_jobs
from fmlp_jobs.errors import UsageError
from tests.support.browser import download_file, launch_chromium, open_page
from tests.support.viewer import create_lesion_row, write_rows

LESION_COUNT = 8
PAGE_SIZE = 4


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def write_lesion_table(output_directory, first_seed=0):
    """Write a table whose file names are the same for every `first_seed`."""
    image_directory = output_directory.parent / "images"
    rows = [create_lesion_row(image_directory, first_seed + index, f"image_{index}") for index in range(LESION_COUNT)]
    return write_rows(output_directory, rows)


@pytest.fixture
def output_directory(tmp_path):
    return write_lesion_table(tmp_path / "out")


@pytest.fixture
def page(browser, output_directory):
    fmlp_jobs.review(output_directory, count=PAGE_SIZE)
    with open_page(browser, (output_directory / "reports/review.html").as_uri()) as page:
        yield page


def press_keys(page, keys):
    """Press each of `keys`, and return the image id that was displayed before each key press."""
    image_ids = []
    for key in keys:
        image_ids.append(page.text_content("#image-id"))
        page.keyboard.press(key)
    return image_ids


def open_next_page(page, output_directory, count=PAGE_SIZE):
    fmlp_jobs.review(output_directory, count=count)
    page.reload()


def save_labels(page, tmp_path):
    return pd.read_csv(download_file(page, "#save-button", tmp_path / "saved.csv"), dtype=str, keep_default_na=False)


def submit_too_few_labels(labels, output_directory):
    labels.to_csv(output_directory.parent / "submitted.csv", index=False)
    with pytest.raises(UsageError, match="at least"):
        fmlp_jobs.train(output_directory, output_directory.parent / "submitted.csv")


@pytest.mark.parametrize("deletes_output", [True, False])
def test_answers_do_not_label_other_images_at_the_same_paths(page, output_directory, tmp_path, deletes_output):
    press_keys(page, "rrii")
    if deletes_output:
        shutil.rmtree(output_directory)
    write_lesion_table(output_directory, first_seed=LESION_COUNT)
    open_next_page(page, output_directory, count=1)
    image_ids = press_keys(page, "b")
    assert save_labels(page, tmp_path)[["image_id", "label"]].to_numpy().tolist() == [[*image_ids, "bad_mask"]]


def test_submitted_labels_of_replaced_images_are_discarded(page, output_directory, tmp_path):
    press_keys(page, "rrii")
    submit_too_few_labels(save_labels(page, tmp_path), output_directory)
    write_lesion_table(output_directory, first_seed=LESION_COUNT)
    assert fmlp_jobs.review(output_directory)["review"]["earlier"] == 0


def test_next_page_retains_rejected_labels_with_their_columns_and_shows_new_lesions(page, output_directory, tmp_path):
    first_ids = press_keys(page, "rrii")
    first_labels = save_labels(page, tmp_path).assign(patient_id=["P1", "P2", "P3", "P4"], notes="Seen, twice")
    submit_too_few_labels(first_labels, output_directory)

    open_next_page(page, output_directory)
    second_ids = press_keys(page, "riri")
    second_labels = save_labels(page, tmp_path)
    assert len({*first_ids, *second_ids}) == LESION_COUNT
    assert second_labels["image_id"].tolist() == first_ids + second_ids
    pd.testing.assert_frame_equal(second_labels[:PAGE_SIZE], first_labels)


def test_deleted_label_is_not_restored_and_unsaved_answer_is_retained(page, output_directory, tmp_path):
    image_ids = press_keys(page, "rri")
    labels = save_labels(page, tmp_path)
    image_ids += press_keys(page, "i")
    submit_too_few_labels(labels[1:], output_directory)
    open_next_page(page, output_directory, count=LESION_COUNT)
    assert save_labels(page, tmp_path)["image_id"].tolist() == image_ids[1:]


def test_answers_of_an_earlier_page_stay_in_the_csv_until_training(page, output_directory, tmp_path):
    image_ids = press_keys(page, "rrii")
    save_labels(page, tmp_path)
    open_next_page(page, output_directory, count=1)
    assert save_labels(page, tmp_path)["image_id"].tolist() == image_ids


def test_skipped_lesion_is_shown_on_the_next_page(page, output_directory):
    [skipped_id, _] = press_keys(page, "sr")
    page.reload()
    assert page.text_content("#progress-text") == "3 of 4"
    open_next_page(page, output_directory)
    assert (page.text_content("#image-id"), page.text_content("#progress-text")) == (skipped_id, "2 of 4")


def test_double_click_and_held_keys_answer_once(page):
    page.dblclick("[data-label=regular]")
    assert page.text_content("#progress-text") == "2 of 4"
    for key, expected_progress in (("Enter", "3 of 4"), ("i", "4 of 4")):
        for _ in range(5):
            page.keyboard.down(key)
        page.keyboard.up(key)
        assert page.text_content("#progress-text") == expected_progress


def test_answers_stored_by_release_0_1_0_are_kept(page, output_directory, tmp_path):
    row = (
        pd.read_parquet(output_directory / "features")
        .set_index("image_id", drop=False)
        .loc[page.text_content("#image-id")]
    )
    answer = row[["image_id", "uri", "content_hash"]].to_dict() | {"selection": "random", "label": "irregular"}
    page.evaluate(
        "([key, answer]) => localStorage.setItem(key, JSON.stringify([answer]))",
        [f"fmlp.review.1 {output_directory}", answer],
    )
    page.reload()
    assert save_labels(page, tmp_path).to_dict("records") == [answer]

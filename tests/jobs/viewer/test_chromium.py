"""The viewer in headless Chromium."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import fmlp_jobs
from tests.support.archive import read_table, write_lesion_images
from tests.support.browser import DESKTOP_WIDTH, PHONE_WIDTH, download_file, launch_chromium, open_page
from tests.support.viewer import (
    FORMULA_NAME,
    HTML_NAME,
    create_lesion_row,
    run_view_command,
    serve_in_thread,
    write_rows,
)

LABELED_LESION_COUNT = 30


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def open_lesion_by_name(page, image_id):
    page.fill("#search", image_id)
    expect(page.locator("#tiles .tile-name")).to_have_text([image_id])
    page.click("#tiles .tile")
    expect(page.locator("#lesion-name")).to_have_text(image_id)


def draw_rectangle(page, half_width, half_height):
    """Drag around the image's center. `half_width` and `half_height` are fractions of the image's size."""
    expect(page.locator("#editor-inspector")).to_have_attribute("aria-busy", "false")
    box = page.locator("#editor-stage .full-image").evaluate("image => image.getBoundingClientRect().toJSON()")
    for index, (x_sign, y_sign) in enumerate([(-1, -1), (1, -1), (1, 1), (-1, 1)]):
        x, y = 0.5 + x_sign * half_width, 0.5 + y_sign * half_height
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def label_lesions(page, count):
    """Give `count` lesions their true labels by keyboard, wait until they are saved, and return them by image id."""
    labels = {}
    for _ in range(count):
        expect(page.locator("#labeling [data-label=regular]")).to_be_enabled()
        image_id = page.text_content("#image-id")
        labels[image_id] = "irregular" if int(image_id[-3:]) % 2 else "regular"
        page.keyboard.press(labels[image_id][0])
    expect(page.locator("#save-status")).to_contain_text("saved")
    return labels


def label_across_restart(browser, output_uri, image_directory, count):
    """Label `count` lesions with each of two servers, and return the label file's URI and the expected labels."""
    write_rows(output_uri, [create_lesion_row(image_directory, seed) for seed in range(2 * count + 1)])
    labels = {}
    for _ in range(2):
        with run_view_command(output_uri) as (url, _), open_page(browser, f"{url}#label") as page:
            expect(page.locator("#save-status")).to_contain_text(f"{len(labels)} labels are saved")
            labels |= label_lesions(page, count)
            page.keyboard.press("b")
            page.keyboard.press("u")
            expect(page.locator("#save-status")).to_contain_text(f"{len(labels)} labels are saved")
    assert len(labels) == 2 * count
    return f"{output_uri}/labels/border.csv", labels


@pytest.mark.slow
def test_labels_saved_across_a_restart_train_a_model(browser, bucket_uri):
    output_uri = f"{bucket_uri}/out"
    label_file, expected_labels = label_across_restart(
        browser, output_uri, f"{bucket_uri}/images", LABELED_LESION_COUNT // 2
    )
    fmlp_jobs.train(output_uri, label_file, seeds=2)
    trained_labels = read_table(output_uri, "reports/labels.parquet")
    assert trained_labels.set_index("image_id")["label"].to_dict() == expected_labels


def test_correction_and_exclusion_on_s3_are_kept_by_a_rerun(browser, bucket_uri, tmp_path):
    image_directory, output_uri = write_lesion_images(tmp_path / "images", range(4)), f"{bucket_uri}/out"
    fmlp_jobs.extract(image_directory, output_uri)
    with serve_in_thread(output_uri) as url, open_page(browser, url) as page:
        open_lesion_by_name(page, "lesion_002")
        page.keyboard.press("e")
        page.click("[data-tool=redraw]")
        draw_rectangle(page, 0.25, 0.2)
        expect(page.locator("#editor-measures [data-measure=area_fraction] .changed")).to_be_visible()
        page.keyboard.press("a")
        expect(page.locator("#lesion-notices")).to_contain_text("applies this correction")
        page.keyboard.press("Escape")
        open_lesion_by_name(page, "lesion_003")
        page.keyboard.press("x")
        expect(page.locator("#lesion-notices")).to_contain_text("excludes this image")

    fmlp_jobs.extract(image_directory, output_uri)
    table = read_table(output_uri).set_index("image_id").sort_index()
    assert table["status"].tolist() == ["ok", "ok", "ok", "excluded"]
    assert table.loc["lesion_002", "area_fraction"] == pytest.approx(0.5 * 0.4, abs=0.005)
    with serve_in_thread(output_uri) as url, open_page(browser, url) as page:
        open_lesion_by_name(page, "lesion_002")
        expect(page.locator("#lesion-badges")).to_contain_text("corrected")
        expect(page.locator("#lesion-notices")).to_be_empty()
        page.click("#revert-button")
        expect(page.locator("#lesion-notices")).to_contain_text("restores the original mask")


def test_mask_queue_starts_with_lowest_quality_and_supports_undo(browser, client):
    with open_page(browser, f"{client.url}#masks") as page:
        expect(page.locator("#editor-name")).to_have_text("lesion_011")
        area_locator = page.locator("#editor-measures [data-measure=area_fraction] .value span")
        original_area = area_locator.text_content()
        draw_rectangle(page, 0.45, 0.45)
        expect(area_locator).not_to_have_text(original_area)
        edited_area = area_locator.text_content()
        page.keyboard.press("Control+z")
        expect(area_locator).to_have_text(original_area)
        page.click("#redo-stroke")
        expect(area_locator).to_have_text(edited_area)
        for key, next_image_id in (("a", "lesion_010"), ("x", "lesion_009"), ("s", "lesion_008")):
            page.keyboard.press(key)
            expect(page.locator("#editor-name")).to_have_text(next_image_id)
            expect(page.locator("#editor-inspector")).to_have_attribute("aria-busy", "false")
    assert client.list_names(where="corrected=true") == ["lesion_011"]
    assert client.list_names(where="excluded=true") == ["lesion_010"]


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_every_screen_fits_the_viewport_and_escapes_names(browser, client, rows, width):
    with open_page(browser, client.url, width) as page:

        def assert_no_overflow_or_injected_markup():
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("img[src=x], .tile b").count() == 0

        expect(page.locator("#tiles .tile")).to_have_count(len(rows))
        expect(page.locator("#tiles .layer-outline")).to_have_count(len(rows) - 2)
        assert_no_overflow_or_injected_markup()
        for image_id in ("truncated", "bare_skin", FORMULA_NAME, HTML_NAME):
            page.click("#browse-link")
            open_lesion_by_name(page, image_id)
            expect(page.locator("#lesion-cells")).to_contain_text(rows[image_id]["uri"])
            assert_no_overflow_or_injected_markup()
        for link, selector in (("#masks-link", "#editor-measures table"), ("#label-link", "[data-label]:enabled")):
            page.click(link)
            expect(page.locator(f"main:visible {selector}").first).to_be_visible()
            assert_no_overflow_or_injected_markup()


def test_selection_is_restored_from_url_exported_and_refreshed_on_table_change(
    browser, client, rows, output_directory, tmp_path
):
    expected_names = ["lesion_009", "lesion_010", "lesion_011"]
    with open_page(browser, client.url) as page:
        page.check(".facet input[value='status=ok']")
        page.select_option("#filter-column", "mask_quality")
        page.fill("#filter-value", "0.5")
        page.keyboard.press("Enter")
        page.select_option("#sort-column", "mask_quality")
        page.click("#sort-direction")
        expect(page.locator("#tiles .tile-name")).to_have_text(expected_names)
        shared_url = page.url
    with open_page(browser, shared_url) as page:
        expect(page.locator("#tiles .tile-name")).to_have_text(expected_names)
        exported_rows = pd.read_csv(download_file(page, "#export-button", tmp_path / "export.csv"))
        assert exported_rows["image_id"].tolist() == expected_names
        write_rows(output_directory, [*rows.values(), create_lesion_row(tmp_path / "images", 23, mask_quality=0.1)])
        expect(page.locator("#tiles .tile-name")).to_have_text([*expected_names, "lesion_023"])


def test_lesion_screen_zooms_toggles_overlays_and_steps_through_the_selection(browser, client):
    with open_page(browser, f"{client.url}#browse?where=label%3D") as page:
        page.click("#tiles .tile")
        expect(page.locator("#related-lesions .tile-name").first).to_have_text("lesion_001")
        for key, layer in (("f", "border"), ("h", "hull")):
            expect(page.locator(f"#lesion-stage .layer-{layer}")).to_be_hidden()
            page.keyboard.press(key)
            expect(page.locator(f"#lesion-stage .layer-{layer}")).to_be_visible()
        image = page.locator("#lesion-stage .full-image")
        fitted_width = image.evaluate("image => image.getBoundingClientRect().width")
        page.keyboard.press("+")
        assert image.evaluate("image => image.getBoundingClientRect().width") == pytest.approx(
            1.5 * fitted_width, abs=1
        )

        # Each label removes its lesion from the selection, and ArrowRight must still open the next lesion.
        for next_image_id in ("lesion_001", "lesion_002"):
            page.keyboard.press("r")
            expect(page.locator("#lesion-labels [data-label=regular]")).to_have_attribute("aria-pressed", "true")
            page.keyboard.press("ArrowRight")
            expect(page.locator("#lesion-name")).to_have_text(next_image_id)
            expect(page.locator("#lesion-position")).to_have_text(f"1 of {16 - int(next_image_id[-1])}")


def test_lesion_is_shown_again_if_saving_its_label_fails(browser, client, output_directory):
    with open_page(browser, f"{client.url}#label", expected_errors=("503", "was not saved")) as page:
        expect(page.locator("#labeling [data-label=regular]")).to_be_enabled()
        image_id = page.text_content("#image-id")
        (output_directory / "labels").write_text("a file in place of the directory")
        page.keyboard.press("r")
        expect(page.locator("#toast")).to_contain_text("was not saved")
        expect(page.locator("#image-id")).to_have_text(image_id)

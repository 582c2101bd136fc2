"""The viewer's main tasks in headless Firefox, on an output directory in S3."""

import io

import pandas as pd
import pytest
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import fmlp_jobs
from fmlp_jobs.storage import resolve_location
from tests.support.archive import read_table, write_lesion_images
from tests.support.browser import TIMEOUT_MILLISECONDS, launch_firefox
from tests.support.viewer import serve_in_thread


def wait_for_element(driver, selector, text=""):
    """Return the first element that matches `selector`, once it is displayed and contains `text`."""

    def find_element(_):
        element = driver.find_element(By.CSS_SELECTOR, selector)
        return element.is_displayed() and text in element.text and element

    wait = WebDriverWait(driver, TIMEOUT_MILLISECONDS / 1000, 0.1, [StaleElementReferenceException])
    return wait.until(find_element, f"{selector} does not show {text!r}")


def press_key(driver, key):
    ActionChains(driver).send_keys(key).perform()


def redraw_mask(driver):
    """Draw a centered rectangle of half the image's width and height."""
    wait_for_element(driver, "#editor-inspector[aria-busy=false]")
    press_key(driver, "d")
    image = wait_for_element(driver, "#editor-stage .full-image")
    box = driver.execute_script("return arguments[0].getBoundingClientRect().toJSON()", image)
    width, height = round(box["width"] / 2), round(box["height"] / 2)
    actions = ActionChains(driver, duration=0).move_to_element_with_offset(image, -width // 2, -height // 2)
    actions.click_and_hold().move_by_offset(width, 0).move_by_offset(0, height).move_by_offset(-width, 0)
    actions.release().perform()


def test_correction_and_labels_persist_across_restart_and_rerun(bucket_uri, tmp_path):
    image_directory, output_uri = write_lesion_images(tmp_path / "images", range(4)), f"{bucket_uri}/out"
    labeled_ids = []
    with launch_firefox() as driver:
        fmlp_jobs.extract(image_directory, output_uri)
        with serve_in_thread(output_uri) as url:
            driver.get(url)
            wait_for_element(driver, "#search").send_keys("002")
            wait_for_element(driver, "#result-count", "1 of 4")
            wait_for_element(driver, "#tiles .tile").click()
            wait_for_element(driver, "#lesion-name", "lesion_002")
            press_key(driver, "e")
            redraw_mask(driver)
            wait_for_element(driver, "#editor-measures .changed")
            press_key(driver, "a")
            wait_for_element(driver, "#lesion-badges", "corrected")
        for expected_status in ("1 label is saved", "2 labels are saved"):
            with serve_in_thread(output_uri) as url:
                driver.get(f"{url}#label")
                labeled_ids.append(wait_for_element(driver, "#image-id", "lesion").text)
                press_key(driver, "i")
                wait_for_element(driver, "#save-status", expected_status)

    fmlp_jobs.extract(image_directory, output_uri)
    assert read_table(output_uri).set_index("image_id").loc["lesion_002", "area_fraction"] == pytest.approx(
        0.25, abs=0.01
    )
    saved_labels = pd.read_csv(io.BytesIO(resolve_location(f"{output_uri}/labels/border.csv").read()))
    assert saved_labels[["image_id", "label"]].to_numpy().tolist() == [[name, "irregular"] for name in labeled_ids]

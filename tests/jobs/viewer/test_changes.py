"""Mask edits, corrections, exclusions and labels, through the API."""

import csv
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fmlp_core.imaging.masks import unpack_mask
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.corrections import CorrectionStore
from tests.support.viewer import FORMULA_NAME, serve_in_thread

MASK_AREA = 512 * 384
RECTANGLE = [(100, 100), (300, 100), (300, 200), (100, 200)]


def draw_stroke(client, row, analysis, tool, points, diameter=20):
    stroke = {"tool": tool, "diameter": diameter, "points": points}
    return client.post("stroke", uri=row["uri"], mask=analysis["mask"], stroke=stroke)


def read_saved_rows(output_directory):
    with (output_directory / "labels/border.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_unedited_mask_has_the_stored_measures(client, rows):
    row = rows["lesion_003"]
    measures = client.get("mask", uri=row["uri"])["measures"]
    assert measures == pytest.approx({name: row[name] for name in measures})


def test_strokes_change_the_area_by_the_expected_amount(client, rows):
    row = rows["bare_skin"]
    empty_analysis = client.get("mask", uri=row["uri"])
    assert (empty_analysis["outline"], empty_analysis["measures"]) == ("", None)
    disc_analysis = draw_stroke(client, row, empty_analysis, "add", [(256, 192)], diameter=100)
    rectangle_analysis = draw_stroke(client, row, disc_analysis, "redraw", RECTANGLE)
    trimmed_analysis = draw_stroke(client, row, rectangle_analysis, "erase", [(300, -500), (300, 900)], diameter=100)
    areas = [
        analysis["measures"]["area_fraction"] * MASK_AREA
        for analysis in (disc_analysis, rectangle_analysis, trimmed_analysis)
    ]
    assert areas == pytest.approx([math.pi * 50**2, 200 * 100, 150 * 100], rel=0.03)
    assert (
        client.post("stroke", uri=row["uri"], mask=trimmed_analysis["mask"], stroke=None)["mask"]
        == empty_analysis["mask"]
    )


def test_correction_stores_the_largest_region_and_can_be_reverted(client, rows, output_directory):
    row, store = rows["lesion_011"], CorrectionStore(resolve_location(str(output_directory)))
    original_analysis = client.get("mask", uri=row["uri"])
    rectangle_analysis = draw_stroke(client, row, original_analysis, "redraw", RECTANGLE)
    edited_analysis = draw_stroke(client, row, rectangle_analysis, "add", [(450, 300)])
    client.change_row("correction", row, mask=edited_analysis["mask"])

    y, x = np.nonzero(unpack_mask(store.read_mask(row["content_hash"])))
    assert (x.min(), x.max(), y.min(), y.max()) == pytest.approx((100, 300, 100, 200), abs=1)
    assert client.list_names(where="corrected=true") == ["lesion_011"]
    assert client.get("lesion", uri=row["uri"])["is_mask_pending"]
    assert client.post("outlines", rows=[{"uri": row["uri"]}])[0]["path"] == rectangle_analysis["outline"]

    client.change_row("correction", row, mask=None)
    assert store.read_masks() == {}
    assert client.get("mask", uri=row["uri"]) == original_analysis


def test_invalid_changes_are_rejected_and_store_nothing(client, rows, output_directory):
    row, replaced_row = rows["lesion_000"], rows["lesion_000"] | {"content_hash": "0" * 32}
    assert "512×384" in client.change_row("correction", row, 400, mask="AAAA")["error"]
    assert "Base64" in client.change_row("correction", row, 400, mask="é")["error"]
    assert "Invalid label" in client.change_row("label", row, 400, label="=1+1")["error"]
    assert "has changed" in client.change_row("label", replaced_row, 409, label="regular")["error"]
    assert "has changed" in client.change_row("exclusion", replaced_row, 409, excluded=True)["error"]
    assert "could not decode" in client.get("mask", 400, uri=rows["truncated"]["uri"])["error"]
    assert not (output_directory / "corrections").exists() and not (output_directory / "labels").exists()


def test_label_queue_omits_labeled_and_excluded_lesions(client, rows):
    client.change_row("label", rows["lesion_000"], label="regular")
    client.change_row("exclusion", rows["lesion_001"], excluded=True)
    expected_names = {name for name, row in rows.items() if row["status"] == "ok"} - {"lesion_000", "lesion_001"}
    assert {item["image_id"] for item in client.get("label-queue")["items"]} == expected_names
    client.change_row("exclusion", rows["lesion_001"], excluded=False)
    assert len(client.get("label-queue")["items"]) == len(expected_names) + 1


def test_saving_a_label_keeps_the_users_columns_and_escapes_formulas(client, rows, output_directory):
    first_row, second_row = rows["lesion_000"], rows[FORMULA_NAME]
    (output_directory / "labels").mkdir()
    (output_directory / "labels/border.csv").write_text(
        f"image_id;uri;label;selection;content_hash;patient_id\nlesion_000;{first_row['uri']};regular;;{first_row['content_hash']};p1\n"
    )
    client.change_row("label", second_row, label="irregular", is_random=True)
    client.change_row("label", first_row, label="irregular")
    assert [
        (row["image_id"], row["label"], row["selection"], row["patient_id"])
        for row in read_saved_rows(output_directory)
    ] == [
        (f"'{FORMULA_NAME}", "irregular", "random", ""),
        ("lesion_000", "irregular", "informative", "p1"),
    ]
    for row in (first_row, second_row):
        client.change_row("label", row, label="")
    assert read_saved_rows(output_directory) == client.list_names(where="label!=") == []


def test_correction_deletes_the_bad_mask_label(client, rows):
    row = rows["lesion_000"]
    client.change_row("label", row, label="bad_mask")
    assert client.list_names(where="label=bad_mask") == ["lesion_000"]
    client.change_row("correction", row, mask=client.get("mask", uri=row["uri"])["mask"])
    assert client.list_names(where="label=bad_mask") == []


def test_concurrent_viewers_save_all_labels(client, rows, output_directory):
    lesion_rows = [row for row in rows.values() if row["status"] == "ok"]

    def label_rows(viewer, assigned_rows):
        for row in assigned_rows:
            viewer.change_row("label", row, label="regular")

    with serve_in_thread(output_directory) as url, ThreadPoolExecutor() as executor:
        list(executor.map(label_rows, (client, type(client)(url)), (lesion_rows[::2], lesion_rows[1::2])))
    assert {row["uri"] for row in read_saved_rows(output_directory)} == {row["uri"] for row in lesion_rows}

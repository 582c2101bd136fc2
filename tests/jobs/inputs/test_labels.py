from pathlib import PurePath

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.config import LabelOptions
from fmlp_jobs.inputs.labels import read_labels
from fmlp_jobs.inputs.metadata import load_metadata
from fmlp_jobs.storage import resolve_location

IMAGE_COUNT = 12
BORDER_CLASSES = ("regular", "irregular")


def build_image_table(uris):
    return pa.table({"uri": uris, "image_id": [PurePath(uri).stem for uri in uris]})


IMAGES = build_image_table([f"/archive/n{index}.jpg" for index in range(IMAGE_COUNT)])


def parse_labels(directory, text, images=IMAGES, **options):
    """Read `text`, which is the content of one label file or a list of them."""
    texts = [text] if isinstance(text, str) else text
    label_files = [directory / f"labels{index}.csv" for index in range(len(texts))]
    for label_file, content in zip(label_files, texts, strict=True):
        label_file.write_text(content)
    config = LabelOptions(out=directory, labels=label_files, **options)
    return read_labels(config, images, metadata=load_metadata(resolve_location(config.out), images, config))


def format_csv(header, *values):
    """Return a label file for IMAGES whose rows cycle through `values`."""
    rows = (f"n{index},{values[index % len(values)]}\n" for index in range(IMAGE_COUNT))
    return f"image_id,{header}\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("header", "values", "options", "expected_target", "expected_classes"),
    [
        ("grade", ("Regular", "IRREGULAR "), {}, None, BORDER_CLASSES),
        ("label", ("1", "0"), {"positive": "0"}, None, BORDER_CLASSES),
        ("is_regular", ("TRUE", "FALSE"), {}, None, BORDER_CLASSES),
        ("irregular border", ("0.0", "1.0"), {}, None, BORDER_CLASSES),
        ("label", BORDER_CLASSES, {"target": "rater 2"}, "rater 2", BORDER_CLASSES),
        ("irregular_streaks", ("0", "1"), {}, "irregular_streaks", ("not irregular_streaks", "irregular_streaks")),
        ("border,dx", ("irregular,benign", "regular,malignant"), {"target": "mel"}, "mel", ("benign", "malignant")),
        ("Melanoma", ("0.0", "1.0"), {}, "melanoma", ("not melanoma", "melanoma")),
        ("label", ("0", "1"), {"positive": "1", "target": "mel"}, "mel", ("not mel", "mel")),
        ("diagnosis_1", ("Benign", "Malignant"), {}, "diagnosis_1", ("benign", "malignant")),
        ("../dx", ("nv", "mel", "bkl", "mel"), {"positive": "MEL"}, "dx", ("not mel", "mel")),
        ("dx,by", ("nv,a", "mel,b", "bkl,a", "bcc,b"), {"positive": ["mel", "bcc"]}, "dx", ("other", "bcc or mel")),
        (
            "MEL,NV,BCC",
            ("0,1,0", "1,0,0", "0,0,0", "0,0,1"),
            {"positive": ["MEL", "BCC"]},
            "diagnosis",
            ("other", "bcc or mel"),
        ),
        ("grade", ("1", "3", "2", "4"), {"positive": [3, 4]}, "grade", ("other", "grade 3 or 4")),
    ],
)
def test_target_and_classes_are_inferred(tmp_path, header, values, options, expected_target, expected_classes):
    labels = parse_labels(tmp_path, format_csv(header, *values), **options)
    assert (labels.classes.target, labels.classes.names) == (expected_target, expected_classes)
    assert labels.matched_rows["positive"].to_pylist() == [False, True] * (IMAGE_COUNT // 2)


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        (format_csv("label", 0, 1), {}, "the paper codes regular as 1.*--positive"),
        (format_csv("is_regular", 0, 1), {"positive": "1"}, "1 means regular"),
        (format_csv("melanoma", 0, 1), {"target": "border"}, "Only the labels regular and irregular"),
        (format_csv("melanoma,keratosis", "0,1", "1,0"), {"target": "sk"}, "--label-column"),
        (format_csv("target", 0, 1), {}, "positive class with --positive"),
        (format_csv("label", "regular", "unknown"), {}, "one class"),
        (format_csv("label", "regular", "irregular", "iregular"), {}, "'iregular'"),
        (format_csv("label", "regular", "irregular"), {"positive": "regular"}, "always the positive"),
        (format_csv("label", "regular", "irregular") + "N3.png,regular\n", {}, "conflicting.*n3"),
        (format_csv("label", "a", "b"), {"positive": "c"}, "does not contain 'c'"),
        (format_csv("border", "smooth", "ragged"), {"positive": "ragged"}, "Only the labels regular and irregular"),
        (format_csv("rater_1,rater_2", "regular,regular", "irregular,regular"), {}, "--label-column"),
        ("image_id,label\nx,regular\ny,irregular\n", {}, "matches no image.*'x'.*n0"),
        (format_csv("label", "a", "b", "c"), {"positive": ["a", "d"]}, "does not contain 'd'"),
        (format_csv("label", "a", "b"), {"positive": ["a", "b"]}, "no value besides"),
        (format_csv("label", *BORDER_CLASSES), {"group_column": "clinic"}, "has a column clinic"),
        (format_csv("label", *BORDER_CLASSES), {"id_column": "derm"}, "no column derm"),
        (format_csv("streaks,globules", "1,1", "0,1", "1,0"), {"multiclass": True}, "1 in several"),
        ([format_csv("is_regular", 0, 1), format_csv("is_irregular", 1, 0)], {}, "code their classes differently"),
        ([format_csv("label", *BORDER_CLASSES), "image,border\nn0,irregular\n"], {}, "conflicting.*labels1.csv.*n0"),
    ],
)
def test_invalid_labels_raise_usage_error(tmp_path, text, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_labels(tmp_path, text, **options)


def test_every_row_is_matched_or_counted_as_excluded(tmp_path):
    uris = ["/a/x.jpg", "/b/x.jpg", "/a/y.jpg", "/a/y.png", "/a/z.jpg", "/b/z.jpg", "/a/=w.jpg"]
    text = """image_id,uri,label,selection
        x,,regular,
        b/x,,regular,
        y.png,,irregular,
        z,/b/z.jpg,irregular,informative
        '=w,,regular,informative
        '=w,,regular,random
        v,,regular,
        z,/a/z.jpg,bad_mask,random
        y.jpg,,Indeterminate/Benign,
    """
    labels = parse_labels(tmp_path, text, build_image_table(uris))
    assert labels.matched_rows.select(["image_index", "positive", "selection"]).to_pydict() == {
        "image_index": [1, 3, 5, 6],
        "positive": [False, True, True, False],
        "selection": ["", "", "informative", "random"],
    }
    assert labels.row_count == 9
    assert labels.excluded_counts == {"unmatched": 1, "ambiguous": 1, "blank": 1, "bad_mask": 1}
    assert any("'x', that could mean several files" in note for note in labels.notes)


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("dx,dx_type", ("nv,histo", "MEL,histo", "bcc,consensus", "unknown,histo")),
        ("MEL,NV,BCC,UNK,score_weight", ("0,1,0,0,1", "1.0,0,0,0,1", "0,0,1,0,0", "0,0,0,1,1")),
    ],
)
def test_multiclass_has_one_class_for_each_value(tmp_path, header, values):
    labels = parse_labels(tmp_path, format_csv(header, *values), multiclass=True)
    assert labels.classes.names == ("bcc", "mel", "nv")
    assert labels.matched_rows["class_index"].to_pylist() == [2, 1, 0] * 3
    assert labels.normalized_rows["label"].to_pylist() == ["nv", "mel", "bcc"] * 3


def test_number_formats_and_a_total_row_add_no_class(tmp_path):
    labels = parse_labels(tmp_path, format_csv("melanoma", "0E-01", "1.0E+00", "FALSE", '"1,0"') + "Total,6\n")
    assert labels.classes.names == ("not melanoma", "melanoma")
    assert labels.matched_rows["positive"].to_pylist() == [False, True] * (IMAGE_COUNT // 2)


def test_several_label_files_are_combined(tmp_path):
    texts = ["image,label,Patient No\nn0,regular,A\nn1,regular,B\n", "file;border;patient_id\nn2.jpg;irregular;a\n"]
    labels = parse_labels(tmp_path, texts)
    assert labels.matched_rows.select(["image_index", "positive", "patient"]).to_pydict() == {
        "image_index": [0, 1, 2],
        "positive": [False, False, True],
        "patient": ["a", "b", "a"],
    }
    assert labels.notes == ["Columns: image id image, file; label label, border; group patient_id, patient_no."]


def test_metadata_supplies_groups_and_fills_blank_label_file_cells(tmp_path):
    (tmp_path / "metadata.csv").write_text("image,lesion_id,clinic,age\nn1,L1,A,30\nn0,L1,B,40\nn2,,,50\n")
    text = "image,label,age\nn0,regular,41\nn1,irregular,\nn2,regular,\n"
    labels = parse_labels(tmp_path, text, metadata=tmp_path / "metadata.csv", group_column="Clinic")
    assert labels.matched_rows.select(["lesion", "group"]).to_pydict() == {
        "lesion": ["l1", "l1", ""],
        "group": ["b", "a", ""],
    }
    assert labels.columns.get_numbers("age").tolist() == [41, 30, 50]
    assert labels.notes == [
        "Columns: image id image; label label; group lesion_id, clinic.",
        "1 labelled image(s) have no patient, lesion or group id.",
    ]


def test_notes_report_missing_group_ids(tmp_path):
    notes = parse_labels(tmp_path, format_csv("label,patient_id", "regular,", "irregular,n/a")).notes
    assert notes[0] == "Columns: image id image_id; label label; no group."
    assert notes[1].startswith("No patient or lesion id was found")


def test_copies_share_a_label_and_normalized_rows_round_trip_after_a_move(tmp_path):
    def build_copies(directory):
        images = build_image_table([f"{directory}/{path}.jpg" for path in ("2017/x", "2018/x", "p1/y", "p2/y")])
        return images.append_column("content_hash", pa.array(["1", "1", "2", "3"]))

    text = "image,label,clinic,Note\nx,regular,A,=Keep\np2/y,irregular,B,\n"
    labels = parse_labels(tmp_path, text, build_copies("/old"), group_column="clinic")
    expected_rows = {"image_index": [0, 1, 3], "positive": [False, False, True], "group": ["a", "a", "b"]}
    assert labels.matched_rows.select(list(expected_rows)).to_pydict() == expected_rows
    assert labels.matched_rows["label_row"].to_pylist() == [0, 0, 1]
    assert labels.annotated_rows["note"].to_pylist() == ["=Keep", "=Keep", ""]

    stored_labels = parse_labels(tmp_path, labels.normalized_rows.to_pandas().to_csv(index=False), build_copies("/new"))
    assert stored_labels.matched_rows.select(list(expected_rows)).to_pydict() == expected_rows


@pytest.mark.parametrize(
    ("relative_path", "expected_target", "label_column_index", "positive_value"),
    [
        ("labels/border.csv", None, 1, "irregular"),
        ("labels/ISIC-2017_Training_Part3_GroundTruth.csv", "melanoma", 1, "1.0"),
        ("labels/ISBI2016_ISIC_Part3_Training_GroundTruth.csv", "malignant", 1, "malignant"),
        ("isic-download/metadata.csv", "diagnosis_1", 9, "Malignant"),
    ],
)
def test_published_label_files_need_no_options(
    real_data_directory, relative_path, expected_target, label_column_index, positive_value
):
    label_file = real_data_directory / relative_path
    rows = pd.read_csv(label_file, header=None, dtype=str)
    rows = rows[rows[0].str.startswith("ISIC_")]
    images = build_image_table([f"/{image_id}.jpg" for image_id in rows[0]])
    labels = read_labels(LabelOptions(out=".", labels=label_file), images)
    assert labels.classes.target == expected_target
    np.testing.assert_array_equal(labels.matched_rows["positive"], rows[label_column_index] == positive_value)

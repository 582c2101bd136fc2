"""Time the commands that read or write full-size masks, at one size and at ten times that size."""

import argparse
from pathlib import Path

from benchmarks.commands import TABLE_HEADER, print_timing_row
from benchmarks.pipelines import time_extract
from benchmarks.workspace import create_hard_links, open_workspace
from tests.support.command import FMLP_COMMAND


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="with images/ and masks/, named as ISIC names them")
    parser.add_argument("--pairs", type=int, nargs="*", default=[90, 900])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    image_files = sorted((options.directory / "images").glob("*.jpg"))
    mask_files = [options.directory / "masks" / f"{file.stem}_segmentation.png" for file in image_files]
    print(TABLE_HEADER)
    with open_workspace() as workspace:
        for pair_count in options.pairs:
            directory = workspace / str(pair_count)
            image_directory = create_hard_links(image_files, directory / "images", pair_count)
            mask_directory = create_hard_links(mask_files, directory / "masks", pair_count)
            output_directory, result_directory = directory / "out", directory / "result"
            time_extract(image_directory, output_directory, pair_count)
            training_arguments = [image_directory, mask_directory, result_directory, "--init=shipped", "--epochs=1"]
            for title, arguments in {
                "`export-masks`": ["export-masks", output_directory, result_directory],
                "`segmenter evaluate`": [
                    "segmenter",
                    "evaluate",
                    image_directory,
                    mask_directory,
                    "--out",
                    result_directory,
                ],
                "`segmenter train`, one epoch": ["segmenter", "train", *training_arguments],
            }.items():
                print_timing_row(title, pair_count, [*FMLP_COMMAND, *arguments], options.repeats, result_directory)


if __name__ == "__main__":
    main()

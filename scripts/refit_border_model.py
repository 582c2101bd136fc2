"""Refit the shipped border model: `python -m scripts.refit_border_model ISIC2017 LABELS OUT`.

For maintainers. ISIC2017 is the directory that contains `train/images`, LABELS is the label file that
LABELS_DESCRIPTION describes, and OUT is the output directory of the training run.
"""

import argparse
import logging
from pathlib import Path

import fmlp_core
import fmlp_jobs
from fmlp_core.model.ensemble import Model
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target, load_model, save_model

SHIPPED_MODEL_DIRECTORY = Path(fmlp_core.__file__).parent / "shipped" / "border"
LABELS_DESCRIPTION = (
    "Border ratings of ISIC 2017 training images by undergraduate students (ENHANCE: Raumanns et al., Machine Learning "
    "for Biomedical Imaging, 2021), standardised by rater and group and averaged by lesion. The top third is "
    "irregular, the bottom third regular, and the middle third is left out. They are noisy, cover only the clearer "
    "cases, and are no dermatologist's opinion. The ratings themselves are not distributed."
)


def export_current_model(output_directory: Path, destination_directory: Path) -> None:
    """Copy the current border model with LABELS_DESCRIPTION in its card, and without its splits, which list images."""
    target = Target(resolve_location(str(output_directory)))
    version = target.read_current_version()
    if version is None:
        raise SystemExit(f"{output_directory} has no current border model.")
    model = load_model(target.models_directory / version)
    labels = model.card.labels.model_copy(update={"description": LABELS_DESCRIPTION})
    card = model.card.model_copy(update={"labels": labels})
    save_model(Model(model.ensemble, card), resolve_location(str(destination_directory)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_directory", metavar="ISIC2017", type=Path)
    parser.add_argument("label_file", metavar="LABELS", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    image_directory = arguments.dataset_directory / "train" / "images"
    fmlp_jobs.run(image_directory, arguments.output_directory, labels=arguments.label_file)
    export_current_model(arguments.output_directory, SHIPPED_MODEL_DIRECTORY)


if __name__ == "__main__":
    main()

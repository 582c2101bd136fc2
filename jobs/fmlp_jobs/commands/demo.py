"""`fmlp demo`: the pipeline of `fmlp run` on generated lesions."""

import logging

from fmlp_jobs.commands.run import run_pipeline
from fmlp_jobs.config import DemoConfig, RunConfig
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.storage import Location

logger = logging.getLogger(__name__)

DEMO_LESION_COUNT = 120
DEMO_SEED_COUNT = 5  # the minimum for a verdict on the F-MLP
IMAGE_SIZE = (512, 384)
JPEG_QUALITY = 90


def run_demo(config: DemoConfig, run: RunContext) -> None:
    """Generate labeled lesions in `OUT/generated`, and run the pipeline on them."""
    run.acquire_lock()
    image_directory = run.output_directory / "generated" / "images"
    label_file = run.output_directory / "generated" / "labels.csv"
    _write_missing_images(image_directory)
    if label_file.read_if_exists() is None:
        label_file.write(_format_labels().encode())
    logger.info("The demo's %d lesions are generated, so its metrics do not apply to real images.", DEMO_LESION_COUNT)
    pipeline_options = {"source": image_directory.uri, "labels": label_file.uri, "seeds": DEMO_SEED_COUNT}
    run_pipeline(RunConfig.model_validate(config.model_dump() | pipeline_options), run)


def _format_image_id(seed: int) -> str:
    return f"generated_{seed:03d}"


def _is_irregular(seed: int) -> bool:
    return seed % 2 == 1


def _write_missing_images(image_directory: Location) -> None:
    """Write the images that do not exist. Rewriting one would change its version, and cause it to be reprocessed."""
    import simplejpeg

    from fmlp_core.synthetic import generate_lesion

    existing_names = {entry.path for entry in image_directory.walk()}
    for seed in range(DEMO_LESION_COUNT):
        file_name = f"{_format_image_id(seed)}.jpg"
        if file_name not in existing_names:
            image, _ = generate_lesion(seed, _is_irregular(seed), size=IMAGE_SIZE)
            (image_directory / file_name).write(simplejpeg.encode_jpeg(image, quality=JPEG_QUALITY))


def _format_labels() -> str:
    rows = (
        f"{_format_image_id(seed)},{'irregular' if _is_irregular(seed) else 'regular'}"
        for seed in range(DEMO_LESION_COUNT)
    )
    return "\n".join(["image_id,label", *rows])

"""Output directories of generated lesions that are built without Ray, and servers of `fmlp view`."""

import re
import signal
import subprocess
import threading
from contextlib import contextmanager
from functools import cache

import pyarrow as pa

from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_core.extraction import convert_given_mask, extract_features
from fmlp_core.imaging.masks import pack_mask
from fmlp_core.imaging.photograph import decode_photograph
from fmlp_jobs.runtime.record import RunRecord
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import FEATURES_SCHEMA, compute_content_hash
from fmlp_jobs.viewer.app import create_app
from fmlp_jobs.viewer.security import generate_token
from fmlp_jobs.viewer.server import create_server, open_listener
from tests.support.archive import encode_image, get_generated_lesion
from tests.support.command import FMLP_COMMAND
from tests.support.feature_tables import write_features

HTML_NAME = "<img src=x onerror=alert(1)><!--<script>"
FORMULA_NAME = '=HYPERLINK("x"),1 #&%é'


@cache
def _measure_lesion(seed):
    """Return the JPEG file of a generated lesion, and the cells that extraction stores for it given its true mask."""
    image, mask = get_generated_lesion(seed)
    content = encode_image(image, quality=92)
    photograph = decode_photograph(content)
    lesion = convert_given_mask(photograph, mask)
    features = extract_features(photograph, lesion)
    return content, {
        **features.measures,
        "status": "ok",
        "width": photograph.width,
        "height": photograph.height,
        "mask": pack_mask(lesion.mask),
        "perceptual_hash": features.perceptual_hash,
        "content_hash": compute_content_hash(content),
        "segmenter": "masks",
        "measure_version": MEASURE_VERSION,
        "run": "generated",
    }


def create_lesion_row(image_directory, seed, image_id=None, **cells):
    """Write the image of lesion `seed` and return its row, with `cells` overridden. Odd seeds are irregular."""
    content, measured_cells = _measure_lesion(seed)
    image_id = image_id or f"lesion_{seed:03d}"
    file = resolve_location(str(image_directory)) / f"{image_id}.jpg"
    file.write(content)
    return measured_cells | {"image_id": image_id, "uri": file.uri, "source": str(image_directory)} | cells


def write_rows(output_directory, rows, rows_per_part=5):
    """Write `rows` as the features table, and return `output_directory`."""
    write_features(output_directory, pa.Table.from_pylist(rows, FEATURES_SCHEMA), rows_per_part)
    return output_directory


@contextmanager
def serve_in_thread(output_directory):
    """Yield the URL of a viewer that runs in this process."""
    token = generate_token()
    server = create_server(
        create_app(resolve_location(str(output_directory)), RunRecord.model_construct(config={}), token)
    )
    with open_listener(0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def run_view_command(output_directory, *options):
    """Yield the URL that `fmlp view` prints and its process. On exit, send SIGINT and assert exit status 0."""
    command = [*FMLP_COMMAND, "view", str(output_directory), *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0

"""`fmlp view`: serve the web app for browsing, correcting and labeling lesions."""

import logging

from fmlp_jobs.config import ViewConfig
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.view import ViewResult
from fmlp_jobs.viewer.app import create_app
from fmlp_jobs.viewer.security import generate_token
from fmlp_jobs.viewer.server import LOOPBACK_ADDRESS, open_listener, serve_until_interrupted

logger = logging.getLogger(__name__)


def view(config: ViewConfig, run: RunContext) -> ViewResult:
    """Log the viewer's address, and serve it until Ctrl-C.

    Returns:
        The port that was used. The result is also assigned to `run.record.view`.

    Raises:
        UsageError: If `config.port` is unavailable.
    """
    token = generate_token()
    app = create_app(run.output_directory, run.record, token)
    with open_listener(config.port) as listener:
        result = run.record.view = ViewResult(port=listener.getsockname()[1])
        logger.info(f"Viewer: http://{LOOPBACK_ADDRESS}:{result.port}/{token}/")
        logger.info("Open that address in a browser. Every change is saved at once; stop with Ctrl-C.")
        serve_until_interrupted(app, listener)
    return result

"""The options of `fmlp review`."""

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import declare_option


class ReviewConfig(Config):
    """Write OUT/reports/review.html, a page for labelling borders."""

    command = "review"
    entry_point = "review:review"
    requires_lock = False

    count: int = declare_option(200, "Number of lesions on the page.", ge=1, le=2000)

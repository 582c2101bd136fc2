"""The options for reading source images from S3."""

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import HttpUrl, declare_option


class SourceOptions(Config):
    """Options of the commands that read source images."""

    source_anonymous: bool = declare_option(False, "Read the images without credentials.")
    source_endpoint: HttpUrl | None = declare_option(None, "S3 endpoint of the images, if it differs from OUT's.")
    source_requester_pays: bool = declare_option(False, "Accept the charges of a requester-pays bucket of images.")
    source_profile: str | None = declare_option(None, "AWS profile for reading the images.")

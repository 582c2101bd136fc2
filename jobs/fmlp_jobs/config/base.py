"""The base class of all configs, and the option groups that several command families share."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from fmlp_jobs.config.fields import PathString, declare_option


class Config(BaseModel):
    """The validated options of one command. A subclass's docstring is the command's help text.

    Attributes:
        command: The command's name on the command line and in job files.
        entry_point: The `module:function` under `fmlp_jobs.commands` that is called with the config and the run.
        positional_keys: The fields that are positional arguments on the command line, in order.
        requires_lock: True if the command locks the output directory and writes a run record to it.
        creates_output_directory: False if the output directory must already contain results.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    command: ClassVar[str]
    entry_point: ClassVar[str]
    positional_keys: ClassVar[tuple[str, ...]] = ("out",)
    requires_lock: ClassVar[bool] = True
    creates_output_directory: ClassVar[bool] = False

    out: PathString = declare_option(..., "The output directory: a local path or an s3:// prefix.")
    verbose: bool = declare_option(False, "Show Ray's log messages, and tracebacks.")

    @property
    def is_dry_run(self) -> bool:
        """True if the command must not write anything."""
        return False


class SegmenterOptions(Config):
    """Options of the commands that run a segmenter."""

    segmenter: PathString | None = declare_option(None, "A segmenter file to use instead of the shipped one.")


class GpuOptions(Config):
    """Options of the commands that can use GPUs."""

    gpus: int | None = declare_option(
        None, "Number of GPUs; 0 for none. Default: all, and extraction may request more.", ge=0
    )


class TargetOptions(Config):
    """Options of the commands that work on one prediction target."""

    target: str | None = declare_option(
        None, "Name of a target other than the border, such as melanoma.", pattern=r"^\w[\w .-]{0,99}$"
    )

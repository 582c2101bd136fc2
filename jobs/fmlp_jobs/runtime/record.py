"""The run record: the JSON document in `OUT/runs/` that describes one run of a command."""

from collections.abc import Iterator

from pydantic import Field, JsonValue

from fmlp_jobs.runtime.outcome import RunOutcome
from fmlp_jobs.runtime.results.base import ResultModel, optional_field
from fmlp_jobs.runtime.results.evaluate import EvaluateResult
from fmlp_jobs.runtime.results.export import ExportResult
from fmlp_jobs.runtime.results.export_masks import ExportMasksResult
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.runtime.results.predict import PredictResult
from fmlp_jobs.runtime.results.promote import PromoteResult
from fmlp_jobs.runtime.results.remove_source import RemoveSourceResult
from fmlp_jobs.runtime.results.report import ReportResult
from fmlp_jobs.runtime.results.review import ReviewResult
from fmlp_jobs.runtime.results.segmenter import SegmenterEvaluateResult, SegmenterTrainResult, SkippedFiles
from fmlp_jobs.runtime.results.status import StatusResult
from fmlp_jobs.runtime.results.train import TrainResult
from fmlp_jobs.runtime.results.view import ViewResult
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_document, serialize_json

RUNS_DIRECTORY_NAME = "runs"


class RunRecord(ResultModel):
    """The options, timings, outcome and results of one run. Each step assigns only its own result field."""

    id: str = Field(description="UTC start time and a random suffix, so ids sort chronologically.")
    command: str = Field(description="The command's name.")
    outcome: RunOutcome = Field(
        description="`stopped` means Ctrl-C or SIGTERM. The record of a killed process stays `running`; "
        "only `fmlp status` reports `killed`."
    )
    started: str = Field(description="Start time, ISO 8601 in UTC.")
    ended: str | None = optional_field("End time, ISO 8601 in UTC.")
    error: str | None = optional_field("The error message of a failed or stopped run.")
    alerts: list[str] | None = optional_field("The conditions of `--fail-on` that held; the exit status was 3.")
    config: dict[str, JsonValue] = Field(description="The value of every option, including defaults.")
    versions: dict[str, str | None] = Field(
        description="Versions of fmlp and its main libraries; null for a package that is not installed."
    )
    seconds: dict[str, float] = Field(default_factory=dict, description="Wall-clock seconds, by stage.")

    extract: ExtractResult | None = optional_field("The result of `extract`.")
    train: TrainResult | None = optional_field("The result of `train`.")
    predict: PredictResult | None = optional_field("The result of `predict`.")
    report: ReportResult | None = optional_field("The result of `report`.")
    review: ReviewResult | None = optional_field("The result of `review`.")
    status: StatusResult | None = optional_field("The result of `status`, which `fmlp status --json` prints.")
    export: ExportMasksResult | ExportResult | None = optional_field("The result of `export-masks` or `export`.")
    evaluate: EvaluateResult | None = optional_field("The result of `evaluate`.")
    promote: PromoteResult | None = optional_field("The result of `promote`.")
    remove_source: RemoveSourceResult | None = optional_field("The result of `remove-source`.")
    view: ViewResult | None = optional_field("The result of `view`.")
    segmenter: SegmenterTrainResult | None = optional_field("The result of `segmenter train`.")
    evaluation: SegmenterEvaluateResult | None = optional_field("The result of `segmenter evaluate`.")
    left_out: dict[str, SkippedFiles] | None = optional_field("Files that a `segmenter` command skipped, by reason.")


def _get_record_location(output_directory: Location, run_id: str) -> Location:
    return output_directory / RUNS_DIRECTORY_NAME / f"{run_id}.json"


def write_run_record(output_directory: Location, record: RunRecord) -> None:
    """Create or replace the file of `record` in `output_directory`."""
    _get_record_location(output_directory, record.id).write(serialize_json(record))


def read_run_record(output_directory: Location, run_id: str) -> RunRecord | None:
    """Return the record of the run `run_id`, or None if `output_directory` does not contain it."""
    return read_document(_get_record_location(output_directory, run_id), RunRecord)


def iterate_run_records(output_directory: Location) -> Iterator[RunRecord]:
    """Yield the records in `output_directory`, newest first, reading each file on demand."""
    file_names = (entry.path for entry in (output_directory / RUNS_DIRECTORY_NAME).walk())
    run_ids = (name.removesuffix(".json") for name in file_names if name.endswith(".json") and name[0].isdigit())
    for run_id in sorted(run_ids, reverse=True):
        if record := read_run_record(output_directory, run_id):
            yield record

"""The run records that the report's "What changed" and "Provenance" sections show."""

from dataclasses import dataclass
from itertools import chain, islice

from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.record import RunRecord, iterate_run_records, read_run_record

_MAX_RECORDS_SEARCHED = 30


@dataclass(frozen=True)
class RunHistory:
    """The most recent record of each step, or None if there is none among the records searched.

    Attributes:
        listing: The last run that listed a SOURCE.
        extraction: The run that processed the newest lesions.
        training: The last run that trained the target, or skipped training because the inputs were unchanged.
        prediction: The last run that scored the target.
        is_evaluation_newest: True if no run has trained, promoted or scored the target since it was last evaluated.
    """

    listing: RunRecord | None
    extraction: RunRecord | None
    training: RunRecord | None
    prediction: RunRecord | None
    is_evaluation_newest: bool

    @property
    def timed_records(self) -> list[RunRecord]:
        """The distinct records that have stage durations, newest first."""
        records = (self.listing, self.extraction, self.training, self.prediction)
        records_by_id = {record.id: record for record in records if record and record.seconds}
        return [records_by_id[run_id] for run_id in sorted(records_by_id, reverse=True)]


def read_run_history(run: RunContext, target_name: str | None, newest_run_id: str) -> RunHistory:
    """Search the current run's record and the most recent stored records.

    Args:
        run: The current run, whose in-memory record is used instead of its stored one.
        target_name: The target whose training and prediction to find; None for the border.
        newest_run_id: Id of the run that processed the newest lesions.
    """
    stored_records = islice(iterate_run_records(run.output_directory), _MAX_RECORDS_SEARCHED)
    listing = training = prediction = last_model_run = None
    for record in chain([run.record], (record for record in stored_records if record.id != run.id)):
        model_steps = (record.evaluate, record.train, record.promote, record.predict)
        if last_model_run is None and any(step and step.target == target_name for step in model_steps):
            last_model_run = record
        if listing is None and record.extract:
            listing = record
        if training is None and record.train and record.train.version and record.train.target == target_name:
            training = record
        if prediction is None and record.predict and record.predict.target == target_name:
            prediction = record
        if listing and training and prediction:
            break
    extraction = run.record if newest_run_id == run.id else read_run_record(run.output_directory, newest_run_id)
    evaluation = last_model_run.evaluate if last_model_run else None
    is_evaluation_newest = evaluation is not None and evaluation.target == target_name
    return RunHistory(listing, extraction, training, prediction, is_evaluation_newest)

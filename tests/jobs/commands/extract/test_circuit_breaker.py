"""Which failures stop a job, and which error rows are committed."""

import pytest

from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs import JobError
from fmlp_jobs.commands.extract.circuit_breaker import MIN_FAILURE_COUNT, WINDOW_SIZE, CircuitBreaker
from fmlp_jobs.commands.extract.image_record import ImageRecord, serialize_records


def create_rows(row_count, error_kind=None, *, retry=False, reason="new", has_results=False):
    record = ImageRecord(work_index=0, uri="/a.jpg", size=1)
    if error_kind:
        record.set_error(error_kind, "the detail", retry=retry)
    rows = serialize_records([record] * row_count)
    planned_values = {
        "reason": reason,
        "fingerprint": "1",
        "stored_hash": "1",
        "has_results": has_results,
        "is_image_changed": True,
        "has_failed_before": reason == "retry",
        "has_unvalidated_mask": False,
    }
    for name, value in planned_values.items():
        rows = rows.append_column(name, [[value] * row_count])
    return rows


def count_deferred_rows(breaker, has_job_succeeded):
    return sum(map(len, breaker.get_deferred_rows(has_job_succeeded=has_job_succeeded)))


def test_breaker_trips_when_over_half_of_the_window_fails_despite_earlier_successes():
    breaker = CircuitBreaker()
    assert len(breaker.admit_rows(create_rows(10 * WINDOW_SIZE))) == 10 * WINDOW_SIZE
    assert not breaker.admit_rows(create_rows(WINDOW_SIZE // 2, ErrorKind.UNREADABLE, retry=True))
    breaker.check_for_outage()
    breaker.admit_rows(create_rows(1, ErrorKind.UNREADABLE, retry=True))
    with pytest.raises(JobError, match="unreadable: the detail"):
        breaker.check_for_outage()


def test_failed_job_commits_only_the_errors_that_overwrite_no_row():
    breaker = CircuitBreaker()
    breaker.admit_rows(create_rows(3, ErrorKind.UNREADABLE, retry=True))
    breaker.admit_rows(create_rows(7, ErrorKind.UNREADABLE, retry=True, reason="changed"))
    breaker.admit_rows(create_rows(20, ErrorKind.UNREADABLE, retry=True, reason="changed", has_results=True))
    assert count_deferred_rows(breaker, has_job_succeeded=False) == 23
    assert count_deferred_rows(breaker, has_job_succeeded=True) == 30


def test_invalid_files_and_repeated_failures_do_not_trip_the_breaker():
    breaker = CircuitBreaker()
    assert len(breaker.admit_rows(create_rows(WINDOW_SIZE, ErrorKind.DAMAGED))) == WINDOW_SIZE
    breaker.admit_rows(create_rows(WINDOW_SIZE, ErrorKind.UNREADABLE, retry=True, reason="retry"))
    breaker.check_for_outage(is_final=True)
    assert count_deferred_rows(breaker, has_job_succeeded=True) == WINDOW_SIZE


def test_small_job_trips_the_breaker_only_in_final_check_with_min_failure_count():
    breaker = CircuitBreaker()
    breaker.admit_rows(create_rows(MIN_FAILURE_COUNT - 1, ErrorKind.CRASHED))
    breaker.check_for_outage(is_final=True)
    breaker.admit_rows(create_rows(1, ErrorKind.CRASHED))
    breaker.check_for_outage()
    with pytest.raises(JobError, match="crashed"):
        breaker.check_for_outage(is_final=True)


def test_one_credentials_error_trips_the_breaker_and_commits_no_error_row():
    breaker = CircuitBreaker()
    breaker.admit_rows(create_rows(1, ErrorKind.CREDENTIALS, retry=True))
    with pytest.raises(JobError, match="images: the detail"):
        breaker.check_for_outage()
    assert count_deferred_rows(breaker, has_job_succeeded=False) == 0

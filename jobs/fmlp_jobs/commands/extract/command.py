"""`fmlp extract`: list the images, subtract those whose rows are up to date, process the rest, and write the rows."""

import logging
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from fmlp_jobs.commands.extract.correction_files import prepare_import, read_correction_files
from fmlp_jobs.commands.extract.executors import start_executor
from fmlp_jobs.commands.extract.inputs import check_images_readable, resolve_inputs
from fmlp_jobs.commands.extract.moves import find_moves, match_uris
from fmlp_jobs.commands.extract.plan import create_plan
from fmlp_jobs.commands.extract.processing import process_images
from fmlp_jobs.commands.extract.prune_guard import find_prune_refusal
from fmlp_jobs.commands.extract.selection import select_inputs
from fmlp_jobs.commands.extract.stored_rows import read_stored_rows, scrub_parts
from fmlp_jobs.commands.extract.summary import (
    log_outcome,
    log_row_updates,
    log_unreachable_rows,
    log_work,
    summarize_plan,
)
from fmlp_jobs.commands.extract.verification import verify_images
from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.tables.corrections import CorrectionStore
from fmlp_jobs.tables.features import DeletedPartError, open_features_table
from fmlp_jobs.tables.metadata import add_metadata_source, store_metadata
from fmlp_jobs.tables.segmenters import store_segmenter
from fmlp_jobs.tables.writer import FeaturesWriter

logger = logging.getLogger(__name__)


def extract(
    config: ExtractConfig, run: RunContext, validate_listing: Callable[[pa.Table], None] | None = None
) -> ExtractResult:
    """Bring `features/` up to date with the images in `config.source`.

    Args:
        config: The command's options.
        run: The run, whose record receives the result as soon as the plan exists, so a failed run keeps its counts.
        validate_listing: Called with the listed images before anything is written. It may raise to reject them.

    Returns:
        The number of images that were listed, planned and processed.
    """
    # 1. List the images.
    with run.time_stage("list"):
        inputs = select_inputs(config, resolve_inputs(config, run.output_directory), run.output_directory)
        correction_files = read_correction_files(config, inputs.listing)
    if validate_listing:
        with suppress(DeletedPartError):  # this run repairs the table, and training validates the labels again
            validate_listing(inputs.images)

    # 2. Subtract the images whose rows are up to date.
    run.acquire_lock()
    table = open_features_table(run.output_directory, allow_deleted_parts=True)
    correction_store = CorrectionStore(run.output_directory)
    with run.time_stage("plan"):
        scrub_parts(table)
        moves = find_moves(inputs, read_stored_rows(table))
        correction_import = prepare_import(correction_files, inputs.listing, moves.stored_rows, correction_store)
        corrections = correction_import.read_corrections(correction_store)
        plan = create_plan(inputs, moves, corrections, prune=config.prune)
    if refusal_message := find_prune_refusal(plan.pruned_count, plan.source_row_count, config.confirm_prune):
        if not config.dry_run:
            raise UsageError(refusal_message)
        logger.warning(refusal_message)
    result = run.record.extract = summarize_plan(inputs, table, moves, corrections, plan)
    log_row_updates(inputs, moves, result, config)
    log_unreachable_rows(inputs, plan)
    if config.dry_run:
        log_work(plan, config)
        return result

    # 3. Store the inputs that later runs need, and update the rows that need no processing.
    writer = FeaturesWriter(table)
    with run.time_stage("update"):
        for source_name in {*inputs.replaced_sources, *moves.replaced_sources}:
            add_metadata_source(run.output_directory, source_name, inputs.source_name)
        store_metadata(run.output_directory, inputs.metadata_files)
        correction_import.write(correction_store)
        writer.recreate_deleted_parts()
        for updates in (*moves.updates, plan.updates):
            writer.apply_updates(updates)
    del moves  # frees the planning columns of all stored rows

    # 4. Check the content of moved files whose versions differ, and plan again with the outcome.
    if len(plan.unverified):
        logger.info(f"Checking the content of {len(plan.unverified):,} file(s).")
        result.verified_image_count = verify_images(plan.unverified, inputs, writer, run)
        with run.time_stage("plan"):
            matches = match_uris(inputs, read_stored_rows(table))
            plan = create_plan(inputs, matches, corrections, prune=False, allow_verification=False)
        del matches
        writer.apply_updates(plan.updates)
        result.unchanged, result.reasons = plan.unchanged_count, plan.reason_counts
        result.retained_mask_count, result.restored_row_count = (
            plan.without_mask_count,
            result.restored_row_count + plan.restored_count,
        )
    log_work(plan, config)
    if not len(plan.work):
        return result

    # 5. Fetch, decode, segment and measure the images, and write their rows.
    check_images_readable(inputs)
    store_segmenter(run.output_directory, inputs.weights)
    executor = start_executor(plan, inputs, run, config.gpus)
    process_images(plan.work, inputs, corrections, executor=executor, writer=writer, result=result, run=run)
    log_outcome(result, run.record.seconds["extract"], table)
    return result

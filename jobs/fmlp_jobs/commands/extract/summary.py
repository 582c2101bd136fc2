"""The run record's summary of a plan, and the messages that describe it."""

import logging

from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_jobs.commands.extract.corrections import Corrections
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.commands.extract.moves import Moves, count_duplicated_rows
from fmlp_jobs.commands.extract.plan import ExtractionPlan
from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.tables.features import FeaturesTable, split_source_name

logger = logging.getLogger(__name__)


def summarize_plan(
    inputs: ExtractionInputs, table: FeaturesTable, moves: Moves, corrections: Corrections, plan: ExtractionPlan
) -> ExtractResult:
    """Return the result of a run that has processed nothing yet."""
    return ExtractResult(
        source=inputs.source_name,
        segmenter=inputs.segmenter_id,
        measure_version=MEASURE_VERSION,
        listed=len(inputs.images),
        skipped={kind.value: count for kind, count in inputs.skipped_counts.items()},
        skipped_extensions=inputs.skipped_extensions,
        unchanged=plan.unchanged_count,
        reasons=plan.reason_counts,
        missing=plan.missing_count,
        pruned=plan.pruned_count,
        moved_row_count=sum(moves.moved_counts.values()),
        restored_row_count=plan.restored_count,
        retained_mask_count=plan.without_mask_count,
        excluded_image_count=corrections.exclusion_count,
        corrected_image_count=corrections.mask_count,
        deleted_parts=[table.get_part_location(part_index).uri for part_index in table.list_deleted_parts()],
    )


def log_row_updates(inputs: ExtractionInputs, moves: Moves, result: ExtractResult, config: ExtractConfig) -> None:
    """Log the listing, and the changes that need no processing."""
    skipped_files = inputs.describe_skipped_files()
    logger.info(f"Found {result.listed:,} image(s) in {inputs.source}{skipped_files and f'; skipped {skipped_files}'}.")
    if result.deleted_parts:
        logger.warning(
            f"{len(result.deleted_parts):,} part file(s) no longer exist: {', '.join(result.deleted_parts)}. Their "
            "images count as new; run fmlp extract on every other SOURCE of this OUT too."
        )
    for source_name, count in moves.moved_counts.items():
        origin = "within SOURCE" if source_name == inputs.source_name else f"from {source_name}"
        logger.info(f"{'Would carry' if config.dry_run else 'Carrying'} over {count:,} row(s) of files moved {origin}.")
    for source_name, count in moves.remaining_counts.items():
        logger.warning(
            f"{count:,} row(s) of {source_name} have no counterpart in SOURCE, and stay in the table. "
            f"To delete them: fmlp remove-source {config.out} {split_source_name(source_name)[1]}"
        )
    for source_name, count in count_duplicated_rows(inputs, moves).items():
        logger.warning(
            f"The files of {source_name} no longer exist, and most of its {count:,} row(s) duplicate those of SOURCE. "
            f"To delete them: fmlp remove-source {config.out} {split_source_name(source_name)[1]}"
        )
    if result.missing:
        logger.info(f"{'Would mark' if config.dry_run else 'Marking'} {result.missing:,} removed file(s) as missing.")
    if result.restored_row_count:
        logger.info(f"{result.restored_row_count:,} missing file(s) are back, unchanged.")
    if result.pruned:
        logger.info(f"{'Would drop' if config.dry_run else 'Dropping'} the rows of {result.pruned:,} removed file(s).")
    if config.prune and not inputs.is_complete_listing:
        logger.warning("--prune has no effect, because --limit or --where restricts this run.")
    if result.corrected_image_count or result.excluded_image_count:
        logger.info(
            f"OUT has {result.corrected_image_count:,} corrected mask(s) "
            f"and {result.excluded_image_count:,} excluded image(s)."
        )


def log_unreachable_rows(inputs: ExtractionInputs, plan: ExtractionPlan) -> None:
    """Warn of the rows under broken links to directories."""
    if plan.unreachable_count:
        link_uri = min(inputs.listing.skipped_files.broken_link_uris)
        logger.warning(
            f"{plan.unreachable_count:,} row(s) are under a symbolic link without a target, such as {link_uri}, "
            "and are unchanged. Mount the target, or delete the link."
        )


def log_work(plan: ExtractionPlan, config: ExtractConfig) -> None:
    """Log the images that are to be processed."""
    if plan.without_mask_count:
        logger.info(f"{plan.without_mask_count:,} image(s) have no mask in {config.masks}, and keep their rows.")
    if len(plan.unverified):
        logger.info(f"Would check the content of {len(plan.unverified):,} file(s), and process those that differ.")
    if len(plan.work):
        reasons = ", ".join(f"{count:,} {reason.description}" for reason, count in plan.reason_counts.items())
        logger.info(f"{'Would process' if config.dry_run else 'Processing'} {len(plan.work):,}: {reasons}.")
    elif not len(plan.unverified):
        logger.info("Nothing to process: every row is up to date.")


def log_outcome(result: ExtractResult, seconds: float, table: FeaturesTable) -> None:
    """Log the images that were processed."""
    status_counts = ", ".join(f"{count:,} {status}" for status, count in result.statuses.items())
    logger.info(f"Extracted {status_counts}, in {seconds:.1f} s: {table.directory}")
    if result.failed_reprocessing_count:
        uri, error = next(iter(result.reprocessing_errors.items()))
        logger.warning(
            f"{result.failed_reprocessing_count:,} image(s) failed, such as {uri} ({error}). "
            "They keep their earlier results, and the next run tries them again."
        )

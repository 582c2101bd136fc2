"""`fmlp promote`: make a stored model current, until a better one is trained."""

import logging

from fmlp_jobs.config import PromoteConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.refresh import refresh_report
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.promote import PromoteResult
from fmlp_jobs.tables.model_selection import select_model
from fmlp_jobs.tables.models import SHIPPED_VERSION, Target, list_targets, resolve_target

logger = logging.getLogger(__name__)


def promote(config: PromoteConfig, run: RunContext) -> PromoteResult:
    """Make `config.version` the current model of its target.

    Raises:
        UsageError: If the output directory has no such model, or the model is damaged.
    """
    run.acquire_lock()
    output_directory = run.output_directory
    targets = [resolve_target(output_directory, config.target)] if config.target else list_targets(output_directory)
    targets_by_version = {version: target for target in targets for version in _list_promotable_versions(target)}
    if config.version not in targets_by_version:
        owner = f"Target {config.target}" if config.target else output_directory
        raise UsageError(
            f"{owner} has no model {config.version}. Its versions are: {', '.join(targets_by_version) or 'none'}."
        )
    target = targets_by_version[config.version]
    select_model(target, config.version)  # rejects a damaged model
    result = PromoteResult(target=target.name, version=config.version, previous=target.read_current_version())
    target.promote_model(config.version, is_manual=True)
    run.record.promote = result
    logger.info(
        f"Model {config.version} is current until a better one is trained. Update the predictions with: "
        f"fmlp predict {output_directory}{f' --target {target.name}' if target.name else ''}"
    )
    refresh_report(run, target)
    return result


def _list_promotable_versions(target: Target) -> list[str]:
    return target.list_model_versions() + ([] if target.name else [SHIPPED_VERSION])

"""The options of `fmlp status`."""

from fmlp_jobs.config.alerts import AlertOptions
from fmlp_jobs.config.fields import declare_option


class StatusConfig(AlertOptions):
    """Show row counts, versions, each target and its drift, the lock and the latest runs."""

    command = "status"
    entry_point = "status:show_status"
    requires_lock = False

    # A field named `json` would shadow `BaseModel.json`.
    as_json: bool = declare_option(False, "Print JSON, for monitoring.", alias="json")

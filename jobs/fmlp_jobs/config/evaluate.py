"""The options of `fmlp evaluate`."""

from fmlp_jobs.config.fields import PathString, declare_option
from fmlp_jobs.config.labels import LABELS_DESCRIPTION, LabelOptions, RequiredLabels
from fmlp_jobs.config.report import FigureOptions
from fmlp_jobs.config.subgroups import SubgroupOptions


class EvaluateConfig(FigureOptions, SubgroupOptions, LabelOptions):
    """Score a frozen model on labelled lesions, without training."""

    command = "evaluate"
    entry_point = "evaluate:evaluate"
    requires_lock = False

    labels: RequiredLabels = declare_option(..., LABELS_DESCRIPTION, metavar="FILE")
    model: PathString | None = declare_option(None, "A model's directory or version. Default: the current model.")

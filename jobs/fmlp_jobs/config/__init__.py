"""The options of every command, declared once. The CLI, job files and the Python API all validate against them.

To add a command, declare its config in a module of this package and add it to `COMMAND_CONFIGS`.
"""

from fmlp_jobs.config.alerts import AlertOptions
from fmlp_jobs.config.base import Config, GpuOptions, SegmenterOptions, TargetOptions
from fmlp_jobs.config.evaluate import EvaluateConfig
from fmlp_jobs.config.export import ExportConfig
from fmlp_jobs.config.export_masks import ExportMasksConfig
from fmlp_jobs.config.extract import ExtractConfig
from fmlp_jobs.config.fields import HttpUrl, PathString
from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.config.masks import MaskOptions
from fmlp_jobs.config.metadata import MetadataOptions
from fmlp_jobs.config.predict import PredictConfig
from fmlp_jobs.config.promote import PromoteConfig
from fmlp_jobs.config.remove_source import RemoveSourceConfig
from fmlp_jobs.config.report import ReportConfig
from fmlp_jobs.config.review import ReviewConfig
from fmlp_jobs.config.run import DemoConfig, RunConfig
from fmlp_jobs.config.segmenter import PairOptions, SegmenterEvaluateConfig, SegmenterTrainConfig
from fmlp_jobs.config.source import SourceOptions
from fmlp_jobs.config.status import StatusConfig
from fmlp_jobs.config.train import TrainConfig, TrainOptions
from fmlp_jobs.config.view import ViewConfig

__all__ = [
    "COMMAND_CONFIGS",
    "AlertOptions",
    "Config",
    "DemoConfig",
    "EvaluateConfig",
    "ExportConfig",
    "ExportMasksConfig",
    "ExtractConfig",
    "GpuOptions",
    "HttpUrl",
    "LabelOptions",
    "MaskOptions",
    "MetadataOptions",
    "PairOptions",
    "PathString",
    "PredictConfig",
    "PromoteConfig",
    "RemoveSourceConfig",
    "ReportConfig",
    "ReviewConfig",
    "RunConfig",
    "SegmenterEvaluateConfig",
    "SegmenterOptions",
    "SegmenterTrainConfig",
    "SourceOptions",
    "StatusConfig",
    "TargetOptions",
    "TrainConfig",
    "TrainOptions",
    "ViewConfig",
]

COMMAND_CONFIGS: dict[str, type[Config]] = {
    config_class.command: config_class
    for config_class in (
        DemoConfig,
        RunConfig,
        ExtractConfig,
        TrainConfig,
        EvaluateConfig,
        PromoteConfig,
        PredictConfig,
        ReportConfig,
        ViewConfig,
        ReviewConfig,
        StatusConfig,
        ExportConfig,
        ExportMasksConfig,
        RemoveSourceConfig,
        SegmenterTrainConfig,
        SegmenterEvaluateConfig,
    )
}

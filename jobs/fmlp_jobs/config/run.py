"""The options of `fmlp run` and `fmlp demo`."""

from fmlp_jobs.config.alerts import AlertOptions
from fmlp_jobs.config.base import Config
from fmlp_jobs.config.extract import ExtractConfig
from fmlp_jobs.config.fields import PathString, declare_option
from fmlp_jobs.config.predict import PredictConfig
from fmlp_jobs.config.report import ReportConfig
from fmlp_jobs.config.train import TrainOptions


class RunConfig(ReportConfig, PredictConfig, TrainOptions, ExtractConfig, AlertOptions):
    """Extract, train if there are labels, predict and report."""

    command = "run"
    entry_point = "run:run_pipeline"
    requires_lock = True


class DemoConfig(Config):
    """Run the whole pipeline on generated lesions, offline."""

    command = "demo"
    entry_point = "demo:run_demo"
    creates_output_directory = True

    out: PathString = declare_option("fmlp-demo", "The output directory for the generated images and the results.")

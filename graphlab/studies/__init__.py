"""Studies that rest on many measurements: tuning, experiments, and their files."""

from graphlab.studies.ablations import changes, leave_one_out, pass_orders
from graphlab.studies.experiments import experiment, rerun
from graphlab.studies.files import load, save
from graphlab.studies.metrics import Version
from graphlab.studies.quantizing import Quantization, calibrate, quantize
from graphlab.studies.results import Experiment, Failure, Plan, Result
from graphlab.studies.superoptimizer import superoptimize
from graphlab.studies.tuning import Trial, Tuning, search, tune

__all__ = [
    "Experiment",
    "Failure",
    "Plan",
    "Quantization",
    "Result",
    "Trial",
    "Tuning",
    "Version",
    "calibrate",
    "changes",
    "experiment",
    "leave_one_out",
    "load",
    "pass_orders",
    "quantize",
    "rerun",
    "save",
    "search",
    "superoptimize",
    "tune",
]

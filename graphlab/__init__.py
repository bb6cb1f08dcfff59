"""graphlab: see, rewrite, check and measure JAX programs.

`graphlab.optimize(f)` goes wherever `jax.jit(f)` does, and `graphlab.enable()` reaches the rest.
"""

import importlib
from typing import Any

from graphlab import passes
from graphlab.calling.enabling import disable, enable
from graphlab.calling.optimizer import NotOptimizedWarning
from graphlab.graph import Graph, Node, display
from graphlab.graph.opaque import OpaqueWarning
from graphlab.kernels import kernel
from graphlab.levels import O0, O1, O2, O3
from graphlab.optimize import optimize, run_of
from graphlab.pipeline import PassError, Pipeline, pipeline, stages
from graphlab.rewriting import Decline, fusion, rewrite, rule
from graphlab.run import Run, Step

# These load on first use, so that importing graphlab loads no plotting or model library.
_LAZY = {
    "graphlab.checking.verify": ("verify", "VerificationError"),
    "graphlab.checking.check_rule": ("check_rule",),
    "graphlab.checking.programs": ("graph_of",),
    "graphlab.checking.capturing": ("capture",),
    "graphlab.checking.nans": ("first_nan",),
    "graphlab.checking.drifting": ("layer_drift",),
    "graphlab.checking.extracting": ("extract",),
    "graphlab.checking.diffing": ("diff",),
    "graphlab.checking.matching": ("matches",),
    "graphlab.checking.why_not": ("why_not",),
    "graphlab.measure": ("compare", "explain", "profile", "hlo"),
    "graphlab.studies": ("tune", "quantize", "superoptimize", "experiment", "save", "load"),
    "graphlab.measure.donating": ("donation",),
    "graphlab.views": ("explore", "draw"),
    "graphlab.interop": ("nnx_jit", "filter_jit", "export", "freezing_report"),
}
_SUBPACKAGES = ("interop", "measure", "studies", "views", "zoo")

__all__ = [
    "O0",
    "O1",
    "O2",
    "O3",
    "Decline",
    "Graph",
    "Node",
    "NotOptimizedWarning",
    "OpaqueWarning",
    "PassError",
    "Pipeline",
    "Run",
    "Step",
    "disable",
    "enable",
    "fusion",
    "kernel",
    "optimize",
    "passes",
    "pipeline",
    "rewrite",
    "rule",
    "run_of",
    "stages",
]


def _on_first_use(module: str, name: str) -> Any:
    return lambda *args: getattr(importlib.import_module(module), name)(*args)


display.mimebundle.set(_on_first_use("graphlab.views.static", "mimebundle"))
display.save_report.set(_on_first_use("graphlab.views.report", "save_report"))


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"graphlab.{name}")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'graphlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, *(name for names in _LAZY.values() for name in names)])

"""Measuring one call: timing, profiles and HLO. Results are plain records.

The names of `graphlab.studies`, such as `search` and `rerun`, can be had from here too.
"""

import importlib
from typing import Any

from graphlab.measure.comparing import by_iteration, compare, flops, hlo
from graphlab.measure.explaining import explain
from graphlab.measure.explanation import Explanation
from graphlab.measure.fingerprints import fingerprint
from graphlab.measure.hlo_text import Hlo
from graphlab.measure.profiling import OpTime, Profile, Share, profile
from graphlab.measure.tables import Table
from graphlab.measure.timing import Comparison, Estimate, Timing

__all__ = [
    "Comparison",
    "Estimate",
    "Explanation",
    "Hlo",
    "OpTime",
    "Profile",
    "Share",
    "Table",
    "Timing",
    "by_iteration",
    "compare",
    "explain",
    "fingerprint",
    "flops",
    "hlo",
    "profile",
]


def __getattr__(name: str) -> Any:
    # Studies are built on this package, so they load on first use.
    if not name.startswith("_") and name in _studies().__all__:
        return getattr(_studies(), name)
    raise AttributeError(f"module 'graphlab.measure' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_studies().__all__])


def _studies() -> Any:
    return importlib.import_module("graphlab.studies")

"""Where a measurement was taken."""

import functools
import hashlib
import os
import platform
from importlib import metadata
from pathlib import Path

import jax

from graphlab.graph import current_target


def environment() -> dict[str, str]:
    """What a measurement depends on, beyond its program and its pipeline.

    >>> environment()["jax"] == jax.__version__
    True
    """
    target, settings = current_target(), jax.config.values
    device = target.device or jax.devices(target.platform)[0]
    return {
        **{name: _version(name) for name in ("graphlab", "jax", "jaxlib", "numpy")},
        "graphlab_source": _source_hash(),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": _processor() if device.platform == "cpu" else device.device_kind,
        "platform": device.platform,
        "cores": str(_cores()),
        "x64": str(settings["jax_enable_x64"]),
        "matmul_precision": str(settings["jax_default_matmul_precision"]),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
    }


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "not installed")


@functools.cache
def _source_hash() -> str:
    """Tells apart checkouts of one version, so that their results are never mixed."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _cores() -> int | None:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _processor() -> str:
    info = Path("/proc/cpuinfo")  # On Linux, `platform.processor` gives only the architecture.
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor())

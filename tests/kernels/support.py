"""Running a function as one kernel, on machines that force each kind of schedule."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from graphlab import kernels, targets
from tests.support import assert_close

needs_kernels = pytest.mark.skipif(targets.host() is None, reason="this platform has no kernels")
_BASELINE = frozenset("64bit cmov cx8 fxsr mmx sse sse2".split())


def machine(name):
    """The host; one with tiny caches and free threads, so that all is tiled; or an older one."""
    host = targets.host()
    if name == "host":
        return host
    tiled = dataclasses.replace(
        host, cores=3, l1_bytes=64, l2_bytes=256, handover_seconds=0, wake_seconds=0
    )
    if name == "tiled" or not host.is_x86:
        return tiled
    kept = _BASELINE if name == "baseline" else {f for f in host.features if "avx512" not in f}
    return dataclasses.replace(tiled, cpu="x86-64", features=host.features & kept)


def as_kernel(fn, *args, on="host"):
    """The results of `fn` as one kernel."""
    with targets.assuming(machine(on)), jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(kernels.kernel(lambda *xs: fn(*xs))).lower(*args)
        assert "graphlab_kernel_" in lowered.as_text()
        return lowered.compile()(*args)


def agrees(fn, *args, tolerance=1e-5, on=("host", "tiled")):
    expected = jax.jit(fn)(*args)
    for name in on:
        assert_close(expected, as_kernel(fn, *args, on=name), tolerance)


def integers(low, high, *shape, dtype=np.int32):
    return jnp.asarray(np.random.default_rng([*shape, 1]).integers(low, high, shape), dtype)

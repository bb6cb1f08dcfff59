"""Shared by the tests and the docstring examples."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab

os.environ["KERAS_BACKEND"] = "jax"
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 8)

_ABOUT_THE_CPU = (
    "graphlab/",
    "tests/checking",
    "tests/measure",
    "tests/studies",
    "tests/passes/cpu",
    "tests/passes/algebra",
)


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, lax=jax.lax, np=np, graphlab=graphlab)
    doctest_namespace.update(passes=graphlab.passes, Graph=graphlab.Graph)


@pytest.fixture(autouse=True)
def _beside_a_gpu(request):
    """Tests of what XLA does on a CPU stay there. The rest run on the GPU, at full precision,
    since rounding float32 products to ten bits would hide faults."""
    if jax.default_backend() == "cpu":
        yield
        return
    on_cpu = request.node.nodeid.startswith(_ABOUT_THE_CPU)
    cpu = jax.devices("cpu")[0]
    with jax.default_device(cpu) if on_cpu else jax.default_matmul_precision("highest"):
        yield

import collections
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import graphlab
from tests.support import assert_close, normal

COLLECTIVES = r" (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
BIAS = np.asarray(normal(64))


def mesh_of(kind):
    return jax.make_mesh((8,), ("d",), (kind,), devices=jax.devices("cpu"))


def projections(x, a, b):
    return jax.nn.gelu(x @ a + jnp.exp(BIAS)) * (x @ b)


def depthwise(x, w):
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layout, x.shape[-1])
    return lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def attention(q, k, v):
    return jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k) / 4) @ v


def recurrence(xs, w):
    return lax.scan(lambda h, x: (h := jnp.tanh(h + x @ w), h), jnp.zeros_like(xs[0]), xs)[1]


def distances(p):
    return jnp.sum((p[..., None, :] - p[:, None]) ** 2, -1).reshape(8, -1).T.T


def layers(x, w):
    for _ in range(40):
        x = jnp.tanh(x @ w / 8)
    return x


PROGRAMS = {
    "columns": (projections, [((16, 64), P()), ((64, 64), P(None, "d")), ((64, 64), P(None, "d"))]),
    "rows": (projections, [((16, 64), P("d")), ((64, 64), P()), ((64, 64), P())]),
    "depthwise": (depthwise, [((8, 32, 32, 16), P("d")), ((3, 3, 1, 16), P())]),
    "heads": (attention, [((8, 512, 16), P("d"))] * 3),
    "recurrence": (recurrence, [((32, 8, 64), P(None, "d")), ((64, 64), P())]),
    "distances": (distances, [((8, 128, 3), P("d"))]),
    "layers": (layers, [((16, 64), P("d")), ((64, 64), P())]),
}


def arguments(name, mesh):
    specs = PROGRAMS[name][1]
    return [
        jax.device_put(normal(*shape, seed=i), NamedSharding(mesh, spec))
        for i, (shape, spec) in enumerate(specs)
    ]


def assert_same_distribution(fn, args, **options):
    plain = jax.jit(fn, **options).lower(*args).compile()
    ours = graphlab.optimize(fn, device="cpu", **options).lower(*args).compile()
    expected, actual = plain(*args), ours(*args)
    assert_close(expected, actual, 1e-4)
    assert actual.sharding.is_equivalent_to(expected.sharding, expected.ndim)
    before, after = (
        collections.Counter(re.findall(COLLECTIVES, c.as_text())) for c in (plain, ours)
    )
    assert after <= before


@pytest.mark.parametrize("name", PROGRAMS)
def test_sharded_arguments(name):
    assert_same_distribution(PROGRAMS[name][0], arguments(name, mesh_of(AxisType.Auto)))


@pytest.mark.parametrize("name", ["columns", "heads"])
def test_shardings_given_as_options(name):
    args = arguments(name, mesh_of(AxisType.Auto))
    shardings = [arg.sharding for arg in args]
    assert_same_distribution(PROGRAMS[name][0], jax.device_get(args), in_shardings=shardings)


@pytest.mark.parametrize("name", PROGRAMS)
def test_explicit_axes(name):
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        assert_same_distribution(PROGRAMS[name][0], arguments(name, mesh))


@pytest.mark.parametrize(
    ("name", "result"),
    [
        (name, P(None, "d") if name in ("columns", "recurrence") else P("d"))
        for name in PROGRAMS
        if name != "columns"
    ],
)
def test_shard_map(name, result):
    fn, specs = PROGRAMS[name]
    fn = (lambda p: jnp.sum((p[..., None, :] - p[:, None]) ** 2, -1)) if name == "distances" else fn
    mesh = mesh_of(AxisType.Auto)
    local = jax.shard_map(fn, mesh=mesh, in_specs=tuple(s for _, s in specs), out_specs=result)
    assert_same_distribution(local, arguments(name, mesh))


SHORT_SUMS = {
    "sum": (lambda x: (x * x).mean(0), (8, 4096), P("d")),
    "product": (lambda a: a @ a.mT, (512, 4, 8), P(None, None, "d")),
}


@pytest.mark.parametrize("name", SHORT_SUMS)
@pytest.mark.parametrize("how", ["argument", "outer jit", "format", "export"])
def test_a_short_sum_over_a_sharded_axis(name, how):
    fn, shape, spec = SHORT_SUMS[name]
    x, at = np.asarray(normal(*shape)), NamedSharding(mesh_of(AxisType.Auto), spec)
    fast, placed = graphlab.optimize(fn), jax.device_put(x, at)
    calls = {
        "argument": lambda: fast(placed),
        "outer jit": lambda: jax.jit(lambda x: fast(x), in_shardings=at)(x),
        "format": lambda: graphlab.optimize(fn, in_shardings=placed.format)(x),
        "export": lambda: jax.jit(graphlab.export(fn, x, platform="cpu").exported.call)(placed),
    }
    assert_close(fn(x), calls[how]())


def test_two_processes_train_as_one_does():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = Path(__file__).parents[2] / "docs" / "examples" / "data_parallel.py"
    commands = [[address, "2", "0"], [address, "2", "1"], []]
    workers = [
        subprocess.Popen([sys.executable, script, *command], stdout=subprocess.PIPE, text=True)
        for command in commands
    ]
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    first, second, alone = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert first == second
    assert alone[-1] < alone[0]
    np.testing.assert_allclose(first, alone, rtol=1e-5)

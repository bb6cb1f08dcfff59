import dataclasses
import importlib.metadata
import os
import subprocess
import sys
import venv

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.requirements import Requirement

import graphlab
from tests.support import assert_close, normal

PARAMS = {"depthwise": normal(3, 3, 1, 32), "head": normal(32, 4)}
X = normal(2, 12, 12, 32)


def network(params, x):
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(
        x, params["depthwise"], (1, 1), "SAME", dimension_numbers=layout, feature_group_count=32
    )
    return jax.nn.relu(y).mean((1, 2)) @ params["head"]


def environment_with(names, home):
    """A new environment that holds these installed distributions, their needs, and no more."""
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    while names:
        distribution = importlib.metadata.distribution(names.pop())
        for top in {file.parts[0] for file in distribution.files} - {".."}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
        needs = map(Requirement, distribution.requires or ())
        names += [need.name for need in needs if not need.marker or need.marker.evaluate()]
    return home / "bin" / "python"


LOAD = """
import importlib.util, pathlib
import jax, numpy as np
assert importlib.util.find_spec("graphlab") is None
model = jax.export.deserialize(bytearray(pathlib.Path("model.bin").read_bytes()))
np.save("y.npy", model.call(np.load("x.npy")))
"""


def test_the_file_runs_where_there_is_no_graphlab(tmp_path):
    options = {"platform": "cpu", "freeze": "params", "symbolic_batch": True}
    graphlab.export(network, PARAMS, X, path=tmp_path / "model.bin", **options)
    x = normal(3, 12, 12, 32)
    np.save(tmp_path / "x.npy", x)
    python = environment_with(["jax", "flatbuffers"], tmp_path / "environment")
    subprocess.run([python, "-E", "-c", LOAD], cwd=tmp_path, check=True)
    assert_close(jax.jit(network)(PARAMS, x), np.load(tmp_path / "y.npy"))


def test_the_named_platform_decides_the_forms():
    fast = graphlab.optimize(network, device="cpu", freeze=0)
    cpu, cuda = (graphlab.export(fast, PARAMS, X, platform=name) for name in ("cpu", "cuda"))
    assert (cpu.exported.platforms, cuda.exported.platforms) == (("cpu",), ("cuda",))
    assert "stablehlo.convolution" not in cpu.exported.mlir_module()
    assert "stablehlo.convolution" in cuda.exported.mlir_module()


def test_the_cost_of_a_symbolic_batch_is_reported():
    def large(x):
        return x.shape[0] > 1

    @graphlab.rule(lambda x: jnp.log(1 + x), where=large)
    def use_log1p(x):
        return jnp.log1p(x)

    def fn(x, scale):
        return jnp.log(1 + x) * scale

    options = {"pipeline": graphlab.rewrite([use_log1p])}
    assert not graphlab.export(fn, X, 2.0, **options).lost_rules
    shipped = graphlab.export(fn, X, 2.0, symbolic_batch=True, **options)
    assert list(shipped.lost_rules) == ["use_log1p"]
    assert "symbolic" in shipped.lost_rules["use_log1p"].reason
    assert "use_log1p: 1 against 0" in repr(shipped)


def test_xla_options_are_reported_as_lost():
    options = {"xla_cpu_prefer_vector_width": 256}
    tuned = dataclasses.replace(graphlab.O1, compiler_options=options)
    shipped = graphlab.export(jnp.sin, X, pipeline=tuned)
    assert shipped.lost_options == options and "xla_cpu_prefer_vector_width" in repr(shipped)


def test_static_arguments_go_into_the_file_and_a_gradient_can_too(tmp_path):
    def power(n, x):
        return (x**n).sum()

    spec = jax.ShapeDtypeStruct((4,), np.float32)
    shipped = graphlab.export(power, 3, spec, static_argnames="n", symbolic_batch="x")
    shipped.save(tmp_path / "power", vjp_order=1)
    loaded = jax.export.deserialize(bytearray((tmp_path / "power").read_bytes()))
    assert_close(jnp.full(2, 3.0), jax.grad(loaded.call)(jnp.ones(2)))


def test_shardings_and_donation_may_name_a_frozen_argument():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("d",))
    rows = jax.NamedSharding(mesh, jax.P("d"))
    options = {"in_shardings": ({"w": rows}, rows), "donate_argnames": ("params", "x")}
    fast = graphlab.optimize(lambda params, x: params["w"] * x, freeze=0, **options)
    x = jax.device_put(np.asarray(X), rows)
    shipped = graphlab.export(fast, {"w": X}, x, platform="cpu")
    assert shipped.exported.nr_devices == 2
    assert_close(X * X, shipped(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"platform": "gpu"}, "cpu, cuda"), ({"symbolic_batch": True}, r"sizes \[2, 3, 32\]")],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        graphlab.export(network, PARAMS, X, **options)


CACHED = """
import sys
import jax, numpy as np, graphlab, graphlab.interop
assert not {"flax", "equinox"} & set(sys.modules)
w = np.linspace(0, 1, 1024, dtype=np.float32).reshape(32, 32)
def step(h, x):
    return jax.nn.softmax(h @ w * 0.5 + x @ w.T) @ w, jax.nn.gelu(h)
lowered = graphlab.optimize(lambda xs: jax.lax.scan(step, xs[0], xs)).lower(np.stack([w] * 4))
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
lowered.compile()
print(events.count("/jax/compilation_cache/cache_hits"))
"""


def test_a_second_process_finds_the_program_in_the_compilation_cache(tmp_path):
    def hits(seed):
        settings = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "PYTHONHASHSEED": seed,
        }
        command = [sys.executable, "-c", CACHED]
        return int(subprocess.check_output(command, env={**os.environ, **settings}))

    assert (hits("1"), hits("2")) == (0, 1)

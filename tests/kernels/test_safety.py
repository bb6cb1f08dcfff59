"""Generated code stays in its buffers, always gives the same bits, and goes wherever JAX does."""

import concurrent.futures
import ctypes
import dataclasses
import mmap
import os
import pickle
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import graphlab
from graphlab import kernels, targets
from tests.kernels.programs import PROGRAMS
from tests.kernels.support import agrees, machine, needs_kernels
from tests.support import assert_close, graph_of, normal

pytestmark = needs_kernels
_PROT_NONE = 0


def beside_a_guard_page(array, side):
    """A copy that ends, or starts, where memory that may not be touched does."""
    array, page = np.asarray(array), mmap.PAGESIZE
    pages = -(-array.nbytes // page)
    memory = mmap.mmap(-1, (pages + 2) * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in address, address + (pages + 1) * page:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), page, _PROT_NONE)
    start = page if side == "start" else (pages + 1) * page - array.nbytes
    copy = np.frombuffer(memory, array.dtype, array.size, start).reshape(array.shape)
    copy[...] = array
    return copy


def call_directly(kernel, operands, side):
    """Call the handler as XLA would, with every buffer guarded, results and scratch included."""
    from graphlab.kernels.emitting import machine_code

    def words(*values):
        held.append(record := (ctypes.c_uint64 * max(len(values), 1))(*values))
        return ctypes.addressof(record)

    def buffers(arrays):
        return 40, 0, len(arrays), 0, words(*(words(48, 0, 0, x.ctypes.data) for x in arrays))

    held = []
    inputs = [beside_a_guard_page(x, side) for x in kernel.operands(operands)]
    outputs = [beside_a_guard_page(np.zeros(t.shape, t.dtype), side) for t in kernel.result_types]
    for operand, result in kernel.aliases.items():
        outputs[result][...] = inputs[operand]
    schedule = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda _: 1)  # There is no pool.
    api = words(*[ctypes.cast(schedule, ctypes.c_void_p).value] * 18)
    frame = words(0, 0, api, 0, 3, *buffers(inputs), *buffers(outputs))
    assert not machine_code.entry_of(machine_code.register(kernel.source, kernel.machine))(frame)
    return outputs[:-1]


INDEXING = (
    "views pieces pads long_sums panels gathers batched_indexing other_index_types scatters "
    "scattered_elements dynamic_slices updated_carry stencil convolutions pooling sorts constants"
)


@pytest.mark.parametrize("on", ["host", "tiled"])
@pytest.mark.parametrize("name", INDEXING.split())
def test_no_access_leaves_its_buffer(name, on):
    fn, *args = PROGRAMS[name]
    kernel = kernels.plan(graph_of(fn, *args), machine(on))
    for side in "start", "end":
        assert_close(jax.tree.leaves(jax.jit(fn)(*args)), call_directly(kernel, args, side))


def test_a_malformed_sparse_matrix_stays_in_its_buffers():
    fn, matrix, x = PROGRAMS["sparse_products"]
    kernel = kernels.plan(graph_of(fn, matrix, x), machine("host"))
    hostile = [
        np.resize([2**31 - 1, -5, 3, -(2**31)], i.shape).astype("i")
        for i in (matrix.indices, matrix.indptr)
    ]
    for side in "start", "end":
        assert all(
            np.isfinite(y).all() for y in call_directly(kernel, [matrix.data, *hostile, x], side)
        )


def busy(w, x):
    def step(w, _):
        slope = jax.grad(lambda w: jnp.tanh(x @ w).std())(w)
        return w - slope * 1e-38 * 1e37, slope.sum()  # Only flushing makes this step vanish.

    return jax.lax.scan(step, w, length=5)


def test_many_threads_get_the_same_bits():
    args, fast = (normal(24, 24) / 5, normal(6000, 24)), graphlab.optimize(busy)
    (kernel,) = graphlab.run_of(fast, *args).kernels
    assert ("in parallel" in kernel.schedule) == (kernel.machine.cores > 1)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: jax.device_get(fast(*args)), range(120)))
    assert len({b"".join(x.tobytes() for x in result) for result in results}) == 1
    assert_close(jax.jit(busy)(*args), results[0], 1e-4)


def test_every_thread_flushes_subnormal_numbers():
    agrees(lambda x: x * 1e-30 * x > 0, jnp.full((64, 4096), 1e-5))


@pytest.mark.parametrize("name", ["attention", "random", "batched_while", "solves"])
def test_avx2_gives_the_same_results(name):
    agrees(*PROGRAMS[name], on=["avx2"])


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", {"neon"}, "fmla"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", {"64bit", "avx512f", "avx512vl"}, "%zmm"),
    ],
)
def test_it_compiles_for_other_machines(triple, cpu, features, instruction):
    from graphlab.kernels.emitting import handler, machine_code

    own = targets.host().features if triple == targets.host().triple else frozenset()
    other = targets.Machine(triple, cpu, own | features, cores=64)
    graph = graph_of(busy, normal(64, 64), normal(6000, 64))
    assert instruction in kernels.plan(graph, other).assembly
    assert handler.ENTER in machine_code.assembly(
        machine_code.source(handler.runtime(other), other), other
    )


def test_a_platform_without_kernels_uses_xla():
    args = normal(24, 24) / 5, normal(600, 24)
    with targets.assuming(None):
        fast = graphlab.optimize(lambda *xs: graphlab.kernel(busy)(*xs))
        assert "graphlab_kernel" not in fast.lower(*args).as_text()
        assert_close(jax.jit(busy)(*args), fast(*args), 1e-4)


def test_more_workers_than_threads_still_finish():
    args = normal(24, 24) / 5, normal(6000, 24)
    with targets.assuming(dataclasses.replace(targets.host(), cores=64)):
        assert_close(jax.jit(busy)(*args), graphlab.optimize(lambda *xs: busy(*xs))(*args), 1e-4)


def test_each_shard_runs_its_own_kernel_and_a_partitioned_program_none():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:4]), ("rows",))
    x = jax.device_put(normal(2048, 64), NamedSharding(mesh, P("rows")))

    def local(x):
        return jnp.sin(jax.nn.softmax(x)).cumsum(1)

    mapped = graphlab.optimize(
        jax.shard_map(local, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
    )
    marked = jax.jit(graphlab.kernel(local))
    assert "graphlab_kernel" in mapped.lower(x).as_text()
    assert "graphlab_kernel" not in marked.lower(x).as_text()
    for fn in mapped, marked:
        assert_close(local(x), fn(x))
    elsewhere = jax.device_put(x, jax.devices("cpu")[5])
    assert marked(elsewhere).devices() == elsewhere.devices()


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    options = {"capture_output": True, "text": True, "timeout": 200, "check": True}
    return subprocess.run(command, env={**os.environ, **environment}, **options).stdout


def test_a_second_process_finds_its_program_in_the_persistent_cache(tmp_path):
    code = """
        import jax, jax.numpy as jnp, numpy as np, graphlab
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        def f(x):
            return jax.lax.scan(lambda c, r: (jnp.sin(c + r.T @ r),) * 2, x[0, :8], x)[1].sum()
        x = np.linspace(0, 1, 64 * 300 * 8, dtype="f").reshape(64, 300, 8)
        fast = graphlab.optimize(lambda x: graphlab.kernel(f)(x))
        y, kernels = fast(x), graphlab.run_of(fast, x).kernels
        print(y, len(kernels), any("cache_hits" in e for e in events))
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first, second = (python(code, **settings, PYTHONHASHSEED=seed).split() for seed in "12")
    assert (first[1:], second) == (["1", "False"], [first[0], "1", "True"])


def test_a_serialized_executable_brings_its_kernels_to_another_process(tmp_path):
    fast = jax.jit(graphlab.kernel(lambda a: jnp.linalg.cholesky(a)[0, 0]))
    saved = serialize_executable.serialize(fast.lower(np.eye(3, dtype="f")).compile())
    (tmp_path / "f").write_bytes(pickle.dumps(saved))
    code = f"""
        import pickle, jax, numpy as np
        from jax.experimental.serialize_executable import deserialize_and_load
        saved = pickle.load(open({str(tmp_path / "f")!r}, "rb"))
        f = deserialize_and_load(*saved, execution_devices=jax.devices()[:1])
        print(f(4 * np.eye(3, dtype="f")), f(-np.eye(3, dtype="f")))
    """
    assert python(code) == "2.0 nan\n"


def test_a_kernel_is_not_loaded_on_a_cpu_that_lacks_its_instructions(monkeypatch):
    from graphlab.kernels.emitting import machine_code

    fast = jax.jit(graphlab.kernel(lambda x: x + 1))
    saved = serialize_executable.serialize(fast.lower(np.ones(3, "f")).compile())
    monkeypatch.setattr(machine_code, "host", lambda: None)
    with pytest.raises(RuntimeError, match="has a kernel for a CPU with"):
        serialize_executable.deserialize_and_load(*saved, execution_devices=jax.devices()[:1])


def test_an_exported_function_loads_without_graphlab(tmp_path):
    args = normal(24, 24) / 5, normal(600, 24)
    exported = jax.export.export(graphlab.optimize(lambda *xs: graphlab.kernel(busy)(*xs)))(*args)
    assert "graphlab_kernel" not in exported.mlir_module()
    (tmp_path / "f").write_bytes(exported.serialize())
    code = f"""
        import sys, jax, numpy as np
        f = jax.export.deserialize(bytearray(open({str(tmp_path / "f")!r}, "rb").read()))
        y = f.call(np.ones((24, 24), "f"), np.eye(600, 24, dtype="f"))[0]
        print(y.shape, "graphlab" in sys.modules)
    """
    assert python(code) == "(24, 24) False\n"


@pytest.mark.parametrize("step", ["_compiled", "_link"])
def test_a_call_that_is_interrupted_while_compiling_can_be_made_again(monkeypatch, step):
    from graphlab.kernels.emitting import machine_code

    def interrupted(*args, original=getattr(machine_code, step)):  # noqa: B008
        original(*args)
        raise KeyboardInterrupt

    marked = graphlab.kernel(lambda x: jnp.sin(x).cumsum(1))
    x, fast = normal(len(step), 9000), graphlab.optimize(lambda x: marked(x))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(machine_code, step, interrupted)
        fast(x)
    assert_close(jnp.sin(x).cumsum(1), fast(x))

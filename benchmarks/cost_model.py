"""How well the cost model predicts XLA and the kernels, on the sweep's float32 programs.

The arguments are words that a case's name must have.
"""

import statistics
import sys

import jax
import jax.numpy as jnp
import numpy as np
from sweep import cases

import graphlab
from graphlab import passes, targets
from graphlab.analysis.cost import xla_seconds
from graphlab.graph import ops
from graphlab.measure.tables import Table
from graphlab.measure.timing import clock, interleave, median

_SMALLEST = 2**16
"""Elements. A call on fewer takes little more than its dispatch."""


def main() -> None:
    machine, forms = targets.host(), {r.name: "kernel" for r in passes.compile_kernels.rules}
    if machine is None:
        sys.exit("graphlab compiles no kernels for this machine.")
    rows, errors, losses = [], {"XLA": [], "kernel": []}, []
    for name, fn, shape, dtype in cases():
        if dtype != "float32" or np.prod(shape) < _SMALLEST or set(sys.argv[1:]) - {*name.split()}:
            continue
        x = jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)
        fast = graphlab.optimize(fn, pipeline=graphlab.O3.choosing(forms))
        run = graphlab.run_of(fast, x)
        if [node.op for node in run.graph.nodes] != [ops.KERNEL]:
            continue
        plain = passes.normalise(run.original)
        expected = xla_seconds(plain, machine), run.graph.nodes[0].params[ops.KERNEL].seconds
        samples = interleave([clock(side, x) for side in (jax.jit(fn), fast)], turn_seconds=0.005)
        measured = [median(side).value for side in samples]
        for side, a, b in zip(errors.values(), expected, measured, strict=True):
            side.append(max(a / b, b / a))
        losses.append(measured[np.argmin(expected)] / min(measured))
        rows.append(
            [
                name,
                *(f"{1e6 * t:.0f}" for pair in zip(expected, measured, strict=True) for t in pair),
            ]
        )
    print(Table(["case, µs", "XLA predicted", "measured", "kernel predicted", "measured"], rows))
    print(f"JAX {jax.__version__}, {len(rows)} cases")
    for side, factors in errors.items():
        typical, worst = statistics.median(factors), max(factors)
        print(f"{side}: off by a median factor of {typical:.2f}, and at most {worst:.1f}")
    close = sum(loss <= 1.1 for loss in losses)
    print(f"The side that is predicted to be faster is within 10% of the faster one in {close}.")


if __name__ == "__main__":
    main()

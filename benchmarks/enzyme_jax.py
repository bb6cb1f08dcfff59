"""graphlab against Enzyme-JAX's full optimisation pipeline, on the zoo's large programs.

Needs `enzyme-ad`, which runs on Python 3.12 with JAX 0.11. Arguments name programs or families.
"""

import statistics
import sys
from importlib.metadata import version

import jax
from enzyme_ad.jax import enzyme_jax_ir
from tqdm.auto import tqdm

import graphlab
from graphlab import zoo
from graphlab.checking.differences import drift
from graphlab.measure.tables import Table
from graphlab.measure.timing import clock, interleave, median, ratio


def main() -> None:
    rows, speedups = [], []
    for name in tqdm(zoo.names(*sys.argv[1:]), leave=False, disable=None):
        program = zoo.load(name, "large")
        fn, args = program.fn, program.args
        sides = [jax.jit(fn), jax.jit(enzyme_jax_ir()(fn)), graphlab.optimize(fn)]
        expected, *others = (jax.tree.leaves(side(*args)) for side in sides)
        plain, *times = interleave([clock(side, *args) for side in sides])
        speedups.append([ratio(plain, side) for side in times])
        row = [name, f"{1e3 * median(plain).value:.2f}"]
        for speedup, outputs in zip(speedups[-1], others, strict=True):
            row += [f"{speedup:.2f}", f"{drift(expected, outputs):.0e}"]
        rows.append(row)
    peer, ours = (
        statistics.geometric_mean(speedup.value for speedup in side)
        for side in zip(*speedups, strict=True)
    )
    rows.append(["geometric mean", "", f"{peer:.2f}", "", f"{ours:.2f}", ""])
    print(f"Speed-ups over jax.jit. JAX {jax.__version__}, enzyme-ad {version('enzyme-ad')}")
    print(Table(["program", "jax.jit ms", "Enzyme-JAX", "drift", "graphlab", "drift"], rows))


if __name__ == "__main__":
    main()

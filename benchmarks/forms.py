"""What each CPU form gains in an exported program. The arguments are the forms' names.

A form stays only if it gains 1.2x on one of the supported JAX versions.
"""

import sys

import jax
import numpy as np
from form_programs import PROGRAMS

import graphlab
from graphlab.measure.tables import Table
from graphlab.measure.timing import clock, interleave, ratio


def main() -> None:
    rows, rng = [], np.random.default_rng(0)
    for name in sys.argv[1:] or PROGRAMS:
        fn, shapes = PROGRAMS[name]
        args = [jax.device_put(rng.standard_normal(shape, np.float32)) for shape in shapes]
        levels = graphlab.O3.without(name), graphlab.O3
        sides = [jax.jit(graphlab.export(fn, *args, pipeline=p).exported.call) for p in levels]
        without, with_it = interleave([clock(side, *args) for side in sides], turn_seconds=0.02)
        rows.append([name, f"{ratio(without, with_it):.2f}"])
    print(f"O3 against O3 without the form, exported, JAX {jax.__version__}")
    print(Table(["form", "speed-up"], rows))


if __name__ == "__main__":
    main()

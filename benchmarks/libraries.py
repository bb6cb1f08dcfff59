"""Programs written with other JAX libraries, against `jax.jit`. The arguments are their names."""

import statistics
import sys

import jax
from library_programs import PROGRAMS
from racing import race

from graphlab.measure.tables import Table


def main() -> None:
    races = {name: race(*PROGRAMS[name]()) for name in sys.argv[1:] or PROGRAMS}
    rows = [
        [
            name,
            f"{r.jit_seconds * 1e3:.2f}",
            f"{r.speedup:.2f}",
            f"{r.first_call:.2f}",
            f"{r.drift:.0e}",
        ]
        for name, r in races.items()
    ]
    speedup = statistics.geometric_mean(r.speedup.value for r in races.values())
    first_call = statistics.geometric_mean(r.first_call for r in races.values())
    rows.append(["geometric mean", "", f"{speedup:.2f}", f"{first_call:.2f}", ""])
    print(f"JAX {jax.__version__} on {jax.default_backend()}")
    print(Table(["program", "jax.jit ms", "speed-up", "first call", "drift"], rows))


if __name__ == "__main__":
    main()

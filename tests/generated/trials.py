"""The arguments on which a program is tried."""

import jax.numpy as jnp
import numpy as np

from tests.generated.drawing import is_inexact

ORDINARY = "ordinary numbers"
_INDICES = -1, 0, 1, 2, 3, -2, -5, 7, 31, 32, 2**31 - 1, -(2**31)


def trials(args):
    """Sets of arguments by name, made from the ordinary ones that the steps drew."""
    rng = np.random.default_rng([x.size for x in args])
    floats = [i for i, x in enumerate(args) if is_inexact(x) and x.size]

    def changed(change, places=floats):
        return [
            np.asarray(change(x)).astype(x.dtype) if i in places else x for i, x in enumerate(args)
        ]

    def offset(x):
        return x / 8 + rng.choice([300, -300, 1000])

    def scaled(x):
        ends = 1e2 if jnp.finfo(x.dtype).maxexp < 100 else 1e5
        return x * rng.choice([1 / ends, 1e-2, 1e2, ends])

    def spoiled(at, number):
        def spoil(x):
            x = np.array(x)
            x.flat[rng.integers(x.size)] = number
            return x

        return changed(spoil, [at])

    found = {ORDINARY: args}
    if indices := [i for i, x in enumerate(args) if x.dtype == np.int32]:
        found["hostile integers"] = changed(lambda x: rng.choice(_INDICES, x.shape), indices)
    if floats:
        largest = max(floats, key=lambda i: args[i].size)
        found["ties and zeros"] = changed(np.round)
        found["an offset"] = changed(offset, [largest, *(i for i in floats if rng.random() < 0.3)])
        found["small numbers"] = changed(lambda x: x * 10 ** rng.uniform(-5, -1, x.shape))
        found["mixed scales"] = changed(scaled)
    for at in rng.permutation(floats)[:2]:
        found[f"a NaN in argument {at}"] = spoiled(at, np.nan)
        found[f"an infinity in argument {at}"] = spoiled(at, rng.choice([np.inf, -np.inf]))
    return found

"""What a user does with a jitted function: transform it, and place its arguments on devices.

A transformation takes a function of flat arrays. It gives one of the same arguments that returns
a pair of lists, the results and the derivatives.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tests.generated.drawing import is_inexact


def _direction(x):
    return np.random.default_rng(0).uniform(0.5, 1.5, x.shape).astype(x.dtype)


def _on_floats(fn, args):
    """`fn` as a function from its float arguments to its float results and all of them."""

    def floats(moving):
        results = fn(*(moving.get(i, x) for i, x in enumerate(args)))
        return [y for y in results if is_inexact(y)], results

    return floats, {i: x for i, x in enumerate(args) if is_inexact(x)}


def call(fn):
    return lambda *args: (fn(*args), [])


def grad(fn):
    def transformed(*args):
        ys, pull, results = jax.vjp(*_on_floats(fn, args), has_aux=True)
        return results, jax.tree.leaves(pull(list(map(_direction, ys))))

    return transformed


def jvp(fn):
    def transformed(*args):
        floats, moving = _on_floats(fn, args)
        tangents = jax.tree.map(_direction, moving)
        _, slopes, results = jax.jvp(floats, [moving], [tangents], has_aux=True)
        return results, slopes

    return transformed


def hessian(fn):
    second = jvp(lambda *args: grad(fn)(*args)[1])
    return lambda *args: ([], jax.tree.leaves(second(*args)))


def linear_transpose(fn):
    """JAX refuses this unless the program is linear in its last float argument."""

    def transformed(*args):
        floats, moving = _on_floats(fn, args)
        last = dict([moving.popitem()])
        pull = jax.linear_transpose(lambda last: floats(last)[0], last)
        cotangents = list(map(_direction, jax.eval_shape(floats, last)[0]))
        return [], jax.tree.leaves(pull(cotangents))

    return transformed


def _batch(x):
    return jnp.stack([x, jnp.flip(x), x, -x if is_inexact(x) else x])


def vmap(fn):
    return lambda first, *rest: (jax.vmap(lambda x: fn(x, *rest))(_batch(first)), [])


def scan(fn):
    return lambda first, *rest: (lax.map(lambda x: fn(x, *rest), _batch(first)), [])


def shard_map(fn):
    def transformed(first, *rest):
        local = jax.vmap(lambda x: fn(x, *rest))
        specs = {"in_specs": P("d"), "out_specs": P("d"), "check_vma": False}
        return jax.shard_map(local, mesh=_mesh(2), **specs)(_batch(first)), []

    return transformed


def checked(fn):
    def transformed(*args):
        error, results = checkify.checkify(fn, errors=checkify.all_checks)(*args)
        flags = [x for x in jax.tree.leaves(error) if jax.typeof(x).dtype == bool]
        return [*results, jnp.any(jnp.array(flags, bool))], []

    return transformed


def _specs(args):
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args]


def export(fn):
    return lambda *args: (jax.export.export(fn)(*_specs(args)).call(*args), [])


def symbolic_batch(fn):
    def transformed(first, *rest):
        shape = (*jax.export.symbolic_shape("batch"), *first.shape)
        mapped = jax.jit(jax.vmap(fn, (0, *[None] * len(rest))))
        exported = jax.export.export(mapped)(
            jax.ShapeDtypeStruct(shape, first.dtype), *_specs(rest)
        )
        return exported.call(_batch(first), *rest), []

    return transformed


MEANINGS = {export: call, symbolic_batch: vmap, shard_map: vmap}
"""What the reference evaluates in place of the transformations that only compile differently."""


def _mesh(size):
    return Mesh(np.array(jax.devices()[:size]), ("d",))


def anywhere(args):
    return args


def on_another_device(args):
    return [*args[:-1], *(jax.device_put(x, jax.devices()[-1]) for x in args[-1:])]


def sharded(args):
    """Each argument that has an even axis is split along one, over two devices."""
    rng = np.random.default_rng([x.size for x in args])

    def placed(x):
        even = [axis for axis, n in enumerate(x.shape) if n and n % 2 == 0]
        spec = P(*[None] * rng.choice(even), "d") if even else P()
        return jax.device_put(x, NamedSharding(_mesh(2), spec))

    return list(map(placed, args))

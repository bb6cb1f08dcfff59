"""Recognising the modules of Flax NNX and Equinox, and the updates that a `jit` would drop."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import jax

from graphlab.calling.selection import Arguments, Key, apply
from graphlab.passes import inline, simplify
from graphlab.pipeline import pipeline

_forward = pipeline([inline, simplify], name="forward")


def nnx_objects(arg: Any) -> list[Any]:
    """The modules, optimisers and PRNG streams in an argument. No such object can exist before
    its library is imported, so graphlab never has to import it."""
    nnx = sys.modules.get("flax.nnx")
    if nnx is None:
        return []
    return [arg] if isinstance(arg, nnx.Variable) else _instances(arg, nnx.Pytree)


def is_nnx_object(thing: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(thing, nnx.Variable | nnx.Pytree)


def equinox_modules(arg: Any) -> list[Any]:
    equinox = sys.modules.get("equinox")
    return _instances(arg, equinox.Module) if equinox else []


def _instances(tree: Any, kind: type) -> list[Any]:
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def state_of(given: Arguments, keys: Iterable[Key]) -> dict[str, Any]:
    """The arrays in the NNX objects of these arguments, by the name that a user knows them by."""
    state = {}
    for key in keys:
        for index, found in enumerate(nnx_objects(given[key])):
            owner = f"{type(found).__name__}{f'#{index}' if index else ''}"
            for path, leaf in jax.tree.leaves_with_path(found):
                name = (owner + jax.tree_util.keystr(path)).removesuffix(".value")
                state[f"{name} in argument {key!r}"] = leaf
    return state


def apply_without_updates(
    fn: Callable[..., Any], given: Arguments, keys: Iterable[Key], fix: str
) -> Any:
    """Apply `fn`, unless it changes an NNX object among `keys` and does not return the change."""
    keys = [key for key in keys if nnx_objects(given[key])]
    before = state_of(given, keys)
    tree: Any
    leaves, tree = jax.tree.flatten([given[key] for key in keys])
    result = apply(fn, given)
    returned = {id(leaf) for leaf in jax.tree.leaves(result)} if keys else set()
    suspects = [
        name
        for name, leaf in state_of(given, keys).items()
        if leaf is not before.get(name) and id(leaf) not in returned
    ]
    if not suspects:
        return result

    # NNX's own transformations assign every variable again, mostly with the value it had.
    def old_and_new(leaves: list[Any]) -> list[Any]:
        fresh = {**given, **dict(zip(keys, tree.unflatten(leaves), strict=True))}
        old = state_of(fresh, keys)
        apply(fn, fresh)
        new = state_of(fresh, keys)
        return [(old.get(name, 0), new[name]) for name in suspects]

    values = _forward.run(jax.make_jaxpr(old_and_new)(leaves)).graph.outputs
    pairs = zip(suspects, values[::2], values[1::2], strict=True)
    if dropped := [name for name, old, new in pairs if old is not new]:
        more = f" and {len(dropped) - 1} more" if dropped[1:] else ""
        raise TypeError(
            f"The function updates {dropped[0]}{more}, and the update would be lost. {fix}"
        )
    return result

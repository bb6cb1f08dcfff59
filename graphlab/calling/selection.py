"""Choosing arguments by position or by name, as the options of `jax.jit` do."""

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any

import jax

Key = int | str
Choice = Key | Sequence[Key]
Arguments = dict[Key, Any]
"""A call's arguments: the positional ones by position, then the others by name."""


def by_key(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    return dict([*enumerate(args), *kwargs.items()])


def apply(fn: Callable[..., Any], given: Arguments) -> Any:
    args = [arg for key, arg in given.items() if isinstance(key, int)]
    return fn(*args, **{key: arg for key, arg in given.items() if isinstance(key, str)})


def leaf_names(fn: Callable[..., Any], given: Arguments) -> list[str]:
    """What the author of `fn` calls each array in these arguments, in their order.

    >>> leaf_names(lambda params, *rest, key: 0, {0: {"w": 1.0}, 2: 1.0, "key": 1.0})
    ["params['w']", 'rest[1]', 'key']
    """
    try:
        parameters = list(signature(fn).parameters.values())
    except ValueError:  # A built-in function may have no signature.
        parameters = []
    named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")

    def name(key: Key) -> str:
        if isinstance(key, str):
            return key
        return named[key] if key < len(named) else f"{rest}[{key - len(named)}]"

    return [
        name(key) + jax.tree_util.keystr(path)
        for key, arg in given.items()
        for path, _ in jax.tree.leaves_with_path(arg)
    ]


def select(fn: Callable[..., Any], choice: Choice | None, option: str) -> frozenset[Key]:
    """Every key under which the arguments that the user chose for `option` can be passed."""
    keys = jax.tree.leaves(choice)
    parameters = signature(fn).parameters.values()
    known = {
        *(i for i, p in enumerate(parameters) if p.kind <= p.POSITIONAL_OR_KEYWORD),
        *(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)),
    }
    kinds = {p.kind for p in parameters}
    for key in keys:
        if type(key) not in (int, str) or (isinstance(key, int) and key < 0):
            raise TypeError(
                f'{option} takes positions from 0 or names, as in {option}=0 or {option}="x"; '
                f"got {key!r}."
            )
        rest = Parameter.VAR_KEYWORD if isinstance(key, str) else Parameter.VAR_POSITIONAL
        if key not in known and rest not in kinds:
            names = ", ".join(p.name for p in parameters)
            raise ValueError(f"{option}={key!r} is none of the function's arguments ({names}).")
    return _either_way(fn, keys)


def static_keys(fn: Callable[..., Any], options: Mapping[str, Any], count: int) -> frozenset[Key]:
    """The keys that these options of `jax.jit` make static, in a call with `count` positions."""
    numbers, names = options.get("static_argnums"), options.get("static_argnames")
    keys = [n + count if n < 0 else n for n in jax.tree.leaves(numbers)] + jax.tree.leaves(names)
    return _either_way(fn, keys) if (numbers is None) != (names is None) else frozenset(keys)


def in_shardings_by_key(
    options: Mapping[str, Any], given: Arguments, static: Collection[Key]
) -> dict[Key, Any]:
    """The entry of `in_shardings` for each argument. It has none for the static ones."""
    keys = [key for key in given if isinstance(key, int) and key not in static]
    shardings = options.get("in_shardings")
    if not isinstance(shardings, tuple | list):
        return {} if shardings is None else dict.fromkeys(keys, shardings)
    if len(shardings) != len(keys):
        raise ValueError(
            f"in_shardings has {len(shardings)} entries for {len(keys)} positional arguments. "
            "A frozen argument needs one, and a static one does not."
        )
    return dict(zip(keys, shardings, strict=True))


def _either_way(fn: Callable[..., Any], keys: Sequence[Key]) -> frozenset[Key]:
    found = set(keys)
    for index, parameter in enumerate(signature(fn).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and found & {index, parameter.name}:
            found |= {index, parameter.name}
    return frozenset(found)

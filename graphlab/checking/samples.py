"""The inputs on which two programs are compared."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.checking.differences import Array, is_inexact, widened
from graphlab.graph import Value

Rng = np.random.Generator
Draw = Callable[[Any, Rng], Any]
"""New numbers for an argument."""

_ENOUGH_ELEMENTS = 32


@dataclasses.dataclass(frozen=True)
class Trial:
    """One set of arguments.

    Attributes:
        typical: Whether the program can be expected to be well-conditioned there.
        own: Whether the caller chose them.
        wraps: Whether integers stand at the ends of their range, so that any sum wraps around.
    """

    label: str
    args: Sequence[Any]
    typical: bool = False
    own: bool = False
    wraps: bool = False


def is_integer(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.integer))


def are_finite(args: Sequence[Any]) -> bool:
    return all(np.isfinite(np.asarray(arg)).all() for arg in args if is_inexact(arg))


def generate(value: Value, rng: Rng) -> Any:
    """A random array of a value's type, or for a Ref of its contents. Integers can be indices."""
    if value.dtype is None or value.is_symbolic:
        raise TypeError(f"No input can be made up for a {value}: pass the arguments yourself.")
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.random.split(jax.random.key(rng.integers(2**31)), value.shape)
    if jnp.issubdtype(value.dtype, jnp.inexact):
        return _normal(value, rng).astype(value.dtype)
    return rng.integers(0, 2 if value.dtype == np.bool_ else 4, value.shape).astype(value.dtype)


def given(args: Sequence[Any], *, made_up: bool) -> Iterator[Trial]:
    """Finite inputs, on which a fault cannot hide behind a NaN; then the arguments as they are."""
    if not are_finite(args):
        finite = _floats(args, lambda x: np.where(np.isfinite(x), x, 0.5))
        yield Trial("the arguments made finite", finite, True)
    yield Trial("random inputs" if made_up else "the given arguments", args, True, not made_up)
    if made_up:  # Roots and logarithms of negative numbers would leave nothing to compare.
        yield Trial("positive random inputs", _floats(args, lambda x: np.abs(x) + 0.125), True)


def fresh(args: Sequence[Any], places: Sequence[int], rounds: int, rng: Rng) -> Iterator[Trial]:
    """Other values for the arguments at `places`, as ones and zeros make wrong programs agree."""
    for _ in range(_rounds(args, places, rounds)):
        similar = _drawn(args, places, _similar, rng)
        yield Trial("random inputs like the given ones", similar)
        if floats := [i for i in places if is_inexact(args[i])]:
            yield Trial("random inputs of both signs", _drawn(similar, floats, _centred, rng))


def extreme(
    args: Sequence[Any], places: Sequence[int], singled: Sequence[int], rounds: int, rng: Rng
) -> Iterator[Trial]:
    """Ties, tiny and large floats, and negative, large and extreme integers.

    Each goes into the arguments `singled` one at a time, and into all of them if they are few.
    """
    kinds: list[tuple[Callable[[Any], bool], dict[str, Draw]]] = [
        (is_inexact, {"ties": _tied, "tiny numbers": _tiny, "large numbers": _large}),
        (is_integer, {"small integers": _small, "large integers": _wide, "extremes": _ends}),
    ]
    base = _drawn(args, places, _similar, rng)
    for fits, draws in kinds:
        chosen = [i for i in singled if i in places and fits(args[i])]
        groups = {f"argument {i}": [i] for i in chosen}
        if 1 < len(chosen) <= 3:  # A product of more would leave the range of its type.
            groups[f"arguments {', '.join(map(str, chosen))}"] = chosen
        for (where, group), (what, draw) in itertools.product(groups.items(), draws.items()):
            for _ in range(_rounds(args, group, rounds)):
                drawn = _drawn(base, group, draw, rng)
                yield Trial(f"inputs with {what} in {where}", drawn, wraps=draw is _ends)


def spoiled(
    args: Sequence[Any], singled: Sequence[int], numbers: Sequence[float], rng: Rng
) -> Iterator[Trial]:
    """The arguments with zeros scattered in one, or with a single NaN or infinity in one."""
    for index in (i for i in singled if is_inexact(args[i])):
        for number in numbers:
            array = np.array(args[index])
            count = 1 + array.size // 4 if number == 0 else 1
            array.flat[rng.integers(array.size, size=count)] = number
            changed = [*args[:index], _like(args[index], array), *args[index + 1 :]]
            yield Trial(f"inputs with {number} in argument {index}", changed, True)


def single_out(args: Sequence[Any], count: int) -> list[int]:
    """The positions of up to `count` float arguments, and as many integer ones."""
    chosen: list[int] = []
    for fits in (is_inexact, is_integer):
        found = [i for i, arg in enumerate(args) if fits(arg) and arg.size]
        if len(found) > count:  # Data usually comes first or last, around the weights.
            found = [found[int(i)] for i in np.linspace(0, len(found) - 1, count)]
        chosen += found
    return sorted(chosen)


def nudged(args: Sequence[Any], size: Callable[[Any], float], rng: Rng) -> list[Any]:
    """Each float moved up or down by `size(dtype)` of itself."""

    def nudge(x: Array) -> Array:
        signs = rng.integers(0, 2, x.shape, np.int8) * np.int8(2) - np.int8(1)
        wide = x if x.dtype.itemsize >= 4 else x.astype(np.float32)
        return np.asarray(wide * (1 + wide.dtype.type(size(x.dtype)) * signs))

    with np.errstate(invalid="ignore", over="ignore"):
        return _floats(args, nudge)


def _rounds(args: Sequence[Any], places: Sequence[int], most: int) -> int:
    """One draw of a scalar shows little, so small arguments are drawn up to `most` times."""
    sizes = [args[i].size for i in places if args[i].size]
    return min(most, -(-_ENOUGH_ELEMENTS // min(sizes))) if sizes else 0


def _like(array: Any, numbers: Any) -> Any:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        numbers = jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(array))
    else:
        with np.errstate(over="ignore"):
            numbers = np.asarray(numbers).astype(array.dtype, copy=False)
    placed = isinstance(array, jax.Array) and array.committed
    return jax.device_put(numbers, array.sharding) if placed else numbers


def _floats(args: Sequence[Any], change: Callable[[Array], Array]) -> list[Any]:
    return [_like(arg, change(np.asarray(arg))) if is_inexact(arg) else arg for arg in args]


def _drawn(args: Sequence[Any], places: Sequence[int], draw: Draw, rng: Rng) -> list[Any]:
    chosen = {i for i in places if args[i].size and args[i].dtype != jax.dtypes.float0}
    return [_like(arg, draw(arg, rng)) if i in chosen else arg for i, arg in enumerate(args)]


def _normal(like: Any, rng: Rng) -> Array:
    numbers = rng.standard_normal(like.shape)
    if jnp.issubdtype(like.dtype, jnp.complexfloating):
        return np.asarray(numbers + 1j * rng.standard_normal(like.shape))
    return np.asarray(numbers)


def _scale(arg: Any) -> float:
    """The size of a typical element; 1 if all are zero."""
    sizes = np.abs(widened(np.asarray(arg).flat[:: 1 + arg.size // 1024]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 1.0


def _similar(arg: Any, rng: Rng) -> Any:
    """With the same signs and scale, so that a variance stays one and an index stays in range."""
    if jnp.issubdtype(arg.dtype, jax.dtypes.prng_key):
        return rng.integers(0, 2**32, jax.random.key_data(arg).shape, np.uint32)
    array = np.asarray(arg)
    if is_inexact(arg):
        signs = 1 if np.iscomplexobj(array) else np.where(array < 0, -1, 1)
        return signs * _scale(arg) * rng.uniform(0.25, 2.0, arg.shape)
    if not is_integer(arg):
        return rng.integers(0, 2, arg.shape)
    low, high = min(int(array.min()), 0), max(int(array.max()), 3)
    return rng.integers(low, high, arg.shape, np.int64 if low else np.uint64, endpoint=True)


def _centred(arg: Any, rng: Rng) -> Any:
    return _scale(arg) * _normal(arg, rng)


def _tied(arg: Any, rng: Rng) -> Array:
    """A few multiples of a power of two: halves and whole numbers, for data of order one."""
    step = 2.0 ** np.floor(np.log2(_scale(arg) / 1.5) + 0.5)
    return np.asarray(rng.integers(-4, 5, arg.shape) * (0.5 if 0.25 <= step <= 2 else step / 2))


def _tiny(arg: Any, rng: Rng) -> Any:
    """So small that adding one to them loses most of their digits."""
    return float(jnp.finfo(arg.dtype).eps) * 2.0 ** rng.integers(-2, 3) * _normal(arg, rng)


def _large(arg: Any, rng: Rng) -> Array:
    """So large that their exponential overflows."""
    numbers = _normal(arg, rng)
    narrow = jnp.finfo(arg.dtype).maxexp < 128
    return np.asarray((numbers + 2 * np.sign(numbers)) * (4 if narrow else 50))


def _small(arg: Any, rng: Rng) -> Any:
    return rng.integers(max(-9, jnp.iinfo(arg.dtype).min), 10, arg.shape)


def _wide(arg: Any, rng: Rng) -> Array:
    """Of every magnitude that the type has, the upper half most often."""
    limits = jnp.iinfo(arg.dtype)
    wide = np.int64 if limits.min else np.uint64
    numbers = rng.integers(limits.min, limits.max, arg.shape, wide, endpoint=True)
    shifts = np.maximum(0, rng.integers(-limits.bits // 2, limits.bits * 3 // 4, arg.shape))
    return np.asarray(numbers >> shifts.astype(wide))


def _ends(arg: Any, rng: Rng) -> Array:
    low, high = jnp.iinfo(arg.dtype).min, jnp.iinfo(arg.dtype).max
    ends = np.array([low, low + 1, high - 1, high, 0, -1 if low else 1], arg.dtype)
    return np.resize(rng.permutation(ends), arg.shape)

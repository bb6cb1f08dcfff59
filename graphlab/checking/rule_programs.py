"""The programs on which a rule is tested: its own pattern, at many shapes and dtypes."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import is_float
from graphlab.graph import Graph, ops
from graphlab.rewriting import Rule
from graphlab.rewriting.patterns import Number, Op, Pattern, Var
from graphlab.rewriting.traced import TracedPattern

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]

_NUMBER = "_number"  # The setting that stands for each `Scalar` and `Constant` of a pattern.
_LONG = 33  # Beyond a vector's lanes, and a multiple of no block.


def programs(source: TracedPattern, dtype: Any, shapes: Iterable[Shapes]) -> Iterator[Graph]:
    """The pattern traced on each of the shapes for which it is defined, and on several settings."""
    settings = [source.defaults] + [
        {**source.defaults, name: other}
        for name, default in source.defaults.items()
        for other in _other_settings(default)
        if other != default
    ]
    for each, setting in itertools.product(dict.fromkeys(shapes), settings):
        avals = [
            jax.ShapeDtypeStruct(shape, dtype if is_float(model.dtype) else model.dtype)
            for shape, model in zip(each, source.examples, strict=True)
        ]
        try:
            jaxpr = jax.make_jaxpr(functools.partial(source.fn, **setting))(*avals)
        except (TypeError, ValueError, IndexError):  # The pattern is not defined for these.
            continue
        yield Graph.from_jaxpr(jaxpr)


def matching_shapes(source: TracedPattern) -> list[Shapes]:
    """Small first. Sizes that are equal in the examples stay equal, and some become square."""
    models = _models(source)
    if not any(models):
        mixed = tuple([(3, 3), (3, 1), (3,)][i % 3] for i in range(len(models)))
        return [models, ((4,),) * len(models), mixed]
    sizes = sorted({size for shape in models for size in shape})
    resizings = [[1] * len(sizes), [2] * len(sizes), sizes, [7 - i % 5 for i in range(len(sizes))]]
    return [_resized(models, dict(zip(sizes, new, strict=True))) for new in resizings]


def uneven_shapes(source: TracedPattern) -> Iterator[Shapes]:
    """One operand at a time broadcasts, or has another size or rank; then one size is long."""
    models = _models(source)
    models = models if any(models) else ((2, 3),) * len(models)
    for index, shape in enumerate(models):
        for other in _variants(shape):
            yield *models[:index], other, *models[index + 1 :]
    for size in sorted({size for shape in models for size in shape}):
        yield _resized(models, {size: _LONG})
    yield tuple((2, *shape) for shape in models)


def _other_settings(default: Any) -> tuple[Any, ...]:
    if type(default) is int:  # Most often an axis.
        return 0, -1, default + 1
    return (-default, 0.0) if type(default) is float else ()


def _models(source: TracedPattern) -> Shapes:
    return tuple(example.shape for example in source.examples)


def _resized(shapes: Shapes, sizes: dict[int, int]) -> Shapes:
    return tuple(tuple(sizes.get(size, size) for size in shape) for shape in shapes)


def _variants(shape: Shape) -> Iterator[Shape]:
    for axis, size in enumerate(shape):
        yield shape[axis + 1 :]
        for other in (1, size + 2):
            yield *shape[:axis], other, *shape[axis + 1 :]
            yield from _resized((shape,), {size: other})
    yield 2, *shape


def as_function(rule: Rule) -> Callable[..., Any]:
    """An elementwise structural pattern as a JAX function."""
    assert isinstance(rule.pattern, Pattern)
    root = rule.pattern
    names = list(dict.fromkeys(part.name for part in root.walk() if type(part) is Var))

    def build(pattern: Pattern, arrays: dict[str, Any]) -> Any:
        if isinstance(pattern, Var | Number):
            number = pattern.value if isinstance(pattern, Number) else arrays.get(_NUMBER, 0)
            like = jnp.asarray(number, next(iter(arrays.values())).dtype)
            return arrays.get(getattr(pattern, "name", ""), like)
        if not isinstance(pattern, Op):
            return build(pattern.parts()[0], arrays)
        function = getattr(lax, min(pattern.ops))
        operands = jnp.broadcast_arrays(*(build(part, arrays) for part in pattern.parts()))
        if pattern.associative:
            return functools.reduce(function, operands)
        return function(*operands, **pattern.params)

    parts = [part for part in root.walk() if isinstance(part, Op)]
    if not names or not all(p.ops <= ops.ELEMENTWISE and hasattr(lax, min(p.ops)) for p in parts):
        raise TypeError(
            f"Rule `{rule.name}` has a structural pattern. Pass a function that it matches: "
            "check_rule(rule, example, shapes=[...])."
        )

    def function(*arrays: Any, **setting: float) -> Any:
        return build(root, dict(zip(names, arrays, strict=True)) | setting)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    if any(isinstance(part, Var) and type(part) is not Var for part in root.walk()):
        parameters.append(inspect.Parameter(_NUMBER, inspect.Parameter.KEYWORD_ONLY, default=3.0))
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function

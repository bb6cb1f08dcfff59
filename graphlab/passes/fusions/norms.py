"""Means, layer norms and RMS norms, each as one op that holds the program's own arithmetic."""

import math
from collections.abc import Mapping
from typing import Any

from graphlab.analysis.arrays import is_float
from graphlab.passes.fusions.powers import base
from graphlab.passes.fusions.spellings import cast, is_parameter, parameter, squared
from graphlab.rewriting import (
    NO_MATCH,
    AnyOf,
    Decline,
    Match,
    Maybe,
    Named,
    Op,
    Operand,
    Param,
    Pattern,
    Scalar,
    Var,
    fusion,
)
from graphlab.rewriting.operands import equals
from graphlab.rewriting.patterns import Like

_X = cast("x")
_GAIN, _BIAS = parameter("gain"), parameter("bias")
_EPS = AnyOf(Scalar("eps"), Var("eps", test=lambda eps: bool(eps.unbroadcast().size == 1)))


def _mean(inner: Like, name: str, *, keepdims: bool = True) -> Pattern:
    """A sum over `axes`, divided by `name_count` or multiplied by `name_share`."""
    total = cast(Op("reduce_sum", inner, name=f"{name}_sum", axes=Param("axes"), keepdims=keepdims))
    count = AnyOf(Scalar(f"{name}_count"), cast(Op("dim_as_value", dim=Param(f"{name}_count"))))
    return AnyOf(Op("div", total, count), Op("mul", Scalar(f"{name}_share"), total))


def _miscounted(bound: Mapping[str, Any]) -> Decline | None:
    """Declines unless every sum is divided by the number of its terms."""
    for name in (key.removesuffix("_sum") for key in bound if key.endswith("_sum")):
        (terms,) = bound[f"{name}_sum"].inputs
        count, share = math.prod(terms.shape[i] for i in bound["axes"]), bound.get(f"{name}_share")
        if (divisor := bound.get(f"{name}_count", count)) != count:
            return Decline(f"a sum of {count} terms is divided by {divisor}")
        if share is not None and not (count and equals(share, 1 / count, bound["x"].dtype)):
            return Decline(f"a sum of {count} terms is multiplied by {share:.6g}")
    return None


def _is_mean(axes: tuple[int, ...], match: Match) -> Any:
    if not is_float(match.root.output.dtype) or _miscounted(match.state.bound):
        return NO_MATCH
    return {"axes": tuple(map(int, axes))}


mean = fusion(
    "mean",
    AnyOf(_mean("x", "mean", keepdims=False), _mean("x", "mean")),
    where=_is_mean,
    operands=("x",),
    doc="A sum divided by the number of its terms is one op. Exact.",
)


def _spread(variance: Pattern) -> tuple[Pattern, Pattern]:
    """sqrt(variance + eps), and its reciprocal."""
    floored = cast(Maybe("max", cast(variance), 0))
    padded = base(Maybe("add", floored, _EPS))
    root = cast(Op("sqrt", padded))
    return root, cast(AnyOf(Op("rsqrt", padded), Op("integer_pow", root, y=-1)))


def _scaled(data: Pattern, variance: Pattern) -> Pattern:
    """data / sqrt(variance + eps), with or without a gain."""
    root, inverse = _spread(variance)
    quotient = Op("div", data, root)
    plain = AnyOf(Op("mul", inverse, data), quotient)
    return AnyOf(
        Op("mul", inverse, data, _GAIN),
        Op("mul", AnyOf(quotient, Op("convert_element_type", plain)), _GAIN),
        Op("div", Op("mul", data, _GAIN), root),
        Op("mul", Op("div", _GAIN, root), data),
        plain,
    )


def _layer_norm() -> Pattern:
    centre = cast(_mean(_X, "mean"))
    centred = cast(AnyOf(Op("sub", _X, centre), Op("add", Op("neg", centre), _X)))
    two_pass = _mean(cast(squared(centred, "_centred")), "variance")
    power = cast(_mean(cast(squared(_X, "_x")), "variance"))
    variance = AnyOf(two_pass, Op("sub", Named("one_pass", power), squared(centre, "_centre")))
    scaled = _scaled(centred, variance)

    # Keras multiplies out the bracket: x * k + (bias - mean * k).
    root, inverse = _spread(variance)
    factor = Named("_factor", AnyOf(Maybe("mul", inverse, _GAIN), Op("div", _GAIN, root)))
    stretched = Op("mul", factor, _X)
    drop = Op("mul", centre, "_factor")
    shift = AnyOf(Op("mul", Op("neg", centre), "_factor"), Op("neg", drop))
    return AnyOf(
        Op("add", cast(scaled), _BIAS),
        Op("add", stretched, shift, _BIAS),
        Op("add", stretched, AnyOf(shift, Op("sub", _BIAS, drop))),
        Op("sub", stretched, drop),
        scaled,
    )


def _is_norm(x: Operand, axes: tuple[int, ...], eps: Any, match: Match) -> Any:
    bound, result = match.state.bound, match.root.output
    if not is_float(result.dtype) or x.size != result.size:
        return NO_MATCH
    if not all(is_parameter(bound, name, result) for name in ("gain", "bias") if name in bound):
        return NO_MATCH
    return _miscounted(bound) or {
        "axes": tuple(map(int, axes)),
        "eps": 0.0 if eps is None else eps,
    }


def _is_layer_norm(x: Operand, axes: Any, eps: Any, one_pass: Any, match: Match) -> Any:
    verdict = _is_norm(x, axes, eps, match)
    if isinstance(verdict, Decline):
        return verdict
    return {**verdict, "variance": "one_pass" if one_pass else "two_pass"}


layer_norm = fusion(
    "layer_norm",
    _layer_norm(),
    where=_is_layer_norm,
    operands=("x", "gain", "bias"),
    doc="(x - mean) / sqrt(variance + eps), with any gain and bias, is one op. Exact.",
)

rms_norm = fusion(
    "rms_norm",
    _scaled(_X, _mean(cast(squared(_X, "_x")), "power")),
    where=_is_norm,
    operands=("x", "gain"),
    doc="x / sqrt(mean(x ** 2) + eps), with any gain, is one op. Exact.",
)

RULES = (layer_norm, rms_norm, mean)

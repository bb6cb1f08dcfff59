"""Primitives that work on one element at a time."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from graphlab.graph import Const, Node
from graphlab.kernels.functions import exponential, integers, pairs, special, trigonometric
from graphlab.kernels.functions.formulas import sqrt, with_sign
from graphlab.kernels.functions.pairs import Pair
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import BOOL, F32, Expr, equal, select
from graphlab.kernels.ir.program import Index
from graphlab.kernels.lowering.table import is_real, lowers
from graphlab.kernels.lowering.tensors import (
    Element,
    Shape,
    Tensor,
    choose,
    is_key,
    parts,
    scalar_types,
    whole,
)
from graphlab.kernels.lowering.writer import Writer


def _add(x: Expr, y: Expr) -> Expr:
    """A product that only this sum reads is not rounded first, as in XLA."""
    if x.dtype == BOOL:
        return x | y
    if x.dtype.kind == "f" and (x.op == "mul") != (y.op == "mul"):
        return ex.fma(*x.args, y) if x.op == "mul" else ex.fma(*y.args, x)  # type: ignore[call-arg]
    return x + y


def _subtract(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "f" and (x.op == "mul") != (y.op == "mul"):
        return _add(x, -y) if x.op == "mul" else ex.fma(-y.args[0], y.args[1], x)
    return x - y


def _divide(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind != "f":
        return integers.quotient(x, y)
    exact = (
        y.op == "const"
        and abs(math.frexp(float(y.attr))[0]) == 0.5
        and 1e-30 < abs(float(y.attr)) < 1e30
    )
    return x * (1 / float(y.attr)) if exact else x / y


def _sign(x: Expr) -> Expr:
    if x.dtype.kind == "f":
        return select(abs(x) > 0, with_sign(ex.like(x, 1), x), x)
    return ex.convert(x > 0, x.dtype) - ex.convert(x < 0, x.dtype)


def in_total_order(x: Expr) -> Expr:
    """A float as an integer that orders -NaN, -inf, -0, 0, inf and NaN in that way."""
    if x.dtype.kind != "f":
        return x
    bits = ex.bitcast(x, ex.integer_type(x.dtype))
    return bits ^ ((bits >> (8 * x.dtype.itemsize - 1)) & ex.limits(bits.dtype)[1])


def _next_after(x: Expr, towards: Expr) -> Expr:
    here, there = in_total_order(x), in_total_order(towards)
    bits, sign = ex.bitcast(x, here.dtype), ex.limits(here.dtype)[0]
    moved = select((here < there) ^ (here < 0), bits + 1, bits - 1)
    target = ex.bitcast(towards, here.dtype)
    from_zero = select(equal(target & ~sign, 0), target, (target & sign) | 1)
    result = select(equal(x, towards), target, select(equal(bits & ~sign, 0), from_zero, moved))
    return select(ex.is_nan(x) | ex.is_nan(towards), math.nan, ex.bitcast(result, x.dtype))


def _formulas(module: Any, names: str) -> dict[str, Callable[..., Expr]]:
    return {name: getattr(module, name) for name in names.split()}


_REAL: dict[str, Callable[..., Expr]] = {
    **_formulas(exponential, "exp exp2 expm1 log log1p logistic cbrt"),
    **_formulas(exponential, "sinh cosh tanh asinh acosh atanh"),
    **_formulas(trigonometric, "sin cos tan sinpi cospi asin acos atan atan2"),
    **_formulas(special, "erf erfc erf_inv lgamma digamma"),
    **_formulas(operator, "abs neg lt le gt ge xor"),
    **{name: functools.partial(ex.unary, name) for name in ("floor", "ceil", "sqrt")},
    "add": _add,
    "add_any": _add,
    "sub": _subtract,
    "mul": lambda x, y: x & y if x.dtype == BOOL else x * y,
    "div": _divide,
    "rem": lambda x, y: (trigonometric if x.dtype.kind == "f" else integers).remainder(x, y),
    "fmuladd": ex.fma,
    "max": ex.maximum,
    "min": ex.minimum,
    "clamp": lambda low, x, high: ex.minimum(ex.maximum(x, low), high),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "rsqrt": lambda x: 1 / sqrt(x),
    "log2": lambda x: exponential.log(x) / exponential.LN2,
    "nextafter": _next_after,
    "log2p1": lambda x: exponential.log1p(x) / exponential.LN2,
    "exp2m1": lambda x: select(
        abs(x) < 1, exponential.expm1(x * exponential.LN2), exponential.exp2(x) - 1
    ),
    "fma": lambda *operands: ex.make("exact_fma", operands[0].dtype, operands),
    "sign": _sign,
    "is_finite": lambda x: abs(x) < math.inf,
    "eq": equal,
    "ne": lambda x, y: ~equal(x, y),
    "eq_to": lambda x, y: equal(in_total_order(x), in_total_order(y)),
    "lt_to": lambda x, y: in_total_order(x) < in_total_order(y),
    "le_to": lambda x, y: in_total_order(x) <= in_total_order(y),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shift_left": functools.partial(integers.shift, left=True),
    "shift_right_logical": integers.shift,
    "shift_right_arithmetic": functools.partial(integers.shift, arithmetic=True),
    "population_count": functools.partial(ex.unary, "ctpop"),
    "clz": functools.partial(ex.unary, "ctlz"),
    "complex": Pair,  # type: ignore[dict-item]
}
_COMPLEX: dict[str, Callable[..., Element]] = {
    "add": pairs.add,
    "add_any": pairs.add,
    "sub": pairs.subtract,
    "mul": pairs.multiply,
    "div": pairs.divide,
    "square": lambda x: pairs.multiply(x, x),
    "abs": pairs.magnitude,
    "exp": pairs.exp,
    "neg": lambda x: Pair(-x.real, -x.imag),
    "conj": lambda x: Pair(x.real, -x.imag),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "eq": lambda x, y: equal(x.real, y.real) & equal(x.imag, y.imag),
    "ne": lambda x, y: ~(equal(x.real, y.real) & equal(x.imag, y.imag)),
}
_NEVER_ROUNDS = frozenset("abs neg max min clamp sign floor ceil select_n round".split())


def _table(node: Node) -> dict[str, Callable[..., Element]]:
    return _COMPLEX if len(scalar_types(node.inputs[0].dtype)) == 2 else _REAL


def broadcast(writer: Writer, x: Tensor, shape: Shape) -> Tensor:
    """A scalar, or an array with axes of size 1, stretched to `shape`."""
    if x.shape == shape:
        return x
    zero, sizes = ex.const(0), x.shape
    x = x if math.prod(shape) == 1 else writer.shared(x)
    return x.view(
        shape, lambda at: [zero if n == 1 else i for i, n in zip(at, sizes, strict=False)]
    )


def pointwise(writer: Writer, node: Node, fn: Callable[..., Element], *operands: Tensor) -> Tensor:
    shape = node.outputs[0].shape
    reads = [broadcast(writer, x, shape).read for x in operands]
    rounds = node.outputs[0].dtype == jnp.bfloat16 and node.op not in _NEVER_ROUNDS

    def read(at: Index) -> Element:
        element = fn(*[read(at) for read in reads])
        return integers.rounded_result(element) if rounds else element

    return Tensor(shape, read, 1 + max(x.depth for x in operands))


def _is_tabled(node: Node) -> bool:
    if node.op == "nextafter" and node.output.dtype == jnp.bfloat16:
        return False
    return node.op in _table(node) and node.params.get("out_dtype") is None


@lowers(" ".join({**_REAL, **_COMPLEX}), when=_is_tabled)
def _tabled(writer: Writer, node: Node, *operands: Tensor) -> Tensor:
    return pointwise(writer, node, _table(node)[node.op], *operands)


@lowers("copy stop_gradient name pvary")
def _identity(writer: Writer, node: Node, *operands: Tensor) -> tuple[Tensor, ...]:
    return operands


def _keeps_all_digits(node: Node) -> bool:
    info = jnp.finfo(node.output.dtype)
    return bool(
        node.params["exponent_bits"] >= info.nexp and node.params["mantissa_bits"] >= info.nmant
    )


@lowers("reduce_precision", when=_keeps_all_digits)
def _rounded(writer: Writer, node: Node, x: Tensor) -> Tensor:
    """As checkpoints use it. Once stored, a product is rounded before anything is added to it."""
    return writer.shared(x)


@lowers("select_n")
def _select(writer: Writer, node: Node, *operands: Tensor) -> Tensor:
    def pick(which: Expr, first: Element, *others: Element) -> Element:
        for number, case in enumerate(others, 1):
            first = choose(which if which.dtype == BOOL else which >= number, case, first)
        return first

    return pointwise(writer, node, pick, *operands)


@lowers("round")
def _round(writer: Writer, node: Node, x: Tensor) -> Tensor:
    even = node.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    return x.map(functools.partial(ex.unary, "roundeven" if even else "round"))


@lowers("integer_pow")
def _integer_pow(writer: Writer, node: Node, x: Tensor) -> Tensor:
    table, exponent = _table(node), node.params["y"]

    def raised(base: Element) -> Element:
        one = whole([ex.like(part, at == 0) for at, part in enumerate(parts(base))])
        result = base if exponent else one
        for bit in bin(abs(exponent))[3:]:
            result = table["square"](result)
            result = table["mul"](result, base) if bit == "1" else result
        return table["div"](one, result) if exponent < 0 else result

    return pointwise(writer, node, raised, x)


@lowers("pow", when=lambda node: is_real(node) and jnp.issubdtype(node.output.dtype, jnp.floating))
def _pow(writer: Writer, node: Node, x: Tensor, y: Tensor) -> Tensor:
    if isinstance(exponent := node.inputs[1], Const) and exponent.uniform == 2:
        return pointwise(writer, node, _REAL["square"], x)
    return pointwise(writer, node, lambda x, y: exponential.power(x, ex.convert(y, x.dtype)), x, y)


@lowers("polynomial", when=is_real)
def _polynomial(writer: Writer, node: Node, *operands: Tensor) -> Tensor:
    def horner(x: Expr, *coefficients: Expr) -> Expr:
        return functools.reduce(lambda total, c: ex.fma(total, x, c), reversed(coefficients))

    return pointwise(writer, node, horner, *operands)


def cast(element: Element, dtype: Any) -> Element:
    """An element as one of another JAX type."""
    first, *rest = scalar_types(dtype)
    x, *imaginary = parts(element)
    if rest:
        return Pair(cast(x, first), cast(imaginary[0] if imaginary else ex.like(x, 0), first))
    if x.dtype.kind == "f" and first.kind in "iu":
        return integers.saturated(x, first)
    x = ex.convert(x, first)
    return integers.rounded_to_bfloat16(x) if dtype == jnp.bfloat16 else x


def _is_castable(node: Node) -> bool:
    old, new = node.inputs[0].dtype, node.output.dtype
    rounds_twice = new == jnp.bfloat16 and old.itemsize > 2 and old != F32
    return not (is_key(old) or is_key(new) or rounds_twice or (old.kind == "c" and new == BOOL))


@lowers("convert_element_type", when=_is_castable)
def _convert(writer: Writer, node: Node, x: Tensor) -> Tensor:
    dtype = node.output.dtype
    return x if dtype == node.inputs[0].dtype else x.map(lambda element: cast(element, dtype))


def _keeps_its_width(node: Node) -> bool:
    types = node.inputs[0].dtype, node.output.dtype
    return is_real(node) and types[0].itemsize == types[1].itemsize and BOOL not in types


@lowers("bitcast_convert_type", when=_keeps_its_width)
def _bitcast(writer: Writer, node: Node, x: Tensor) -> Tensor:
    old, new = node.inputs[0].dtype, node.output.dtype
    return x.map(lambda element: from_bits(to_bits(element, old), new))


def to_bits(x: Expr, dtype: Any) -> Expr:
    """A scalar of a JAX type as memory holds it. Only bfloat16 differs."""
    if dtype != jnp.bfloat16:
        return x
    return ex.convert(ex.bitcast(x, ex.U32) >> 16, ex.integer_type(dtype, "u"))


def from_bits(bits: Expr, dtype: Any) -> Expr:
    if dtype != jnp.bfloat16:
        return ex.bitcast(bits, dtype)
    return ex.bitcast(ex.convert(bits, ex.U32) << 16, F32)

"""Functions that are one call in a nest, and that the emitter inlines or defines once."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, DType, Expr


class Body(NamedTuple):
    """A formula for operands of some types. `exprs` are in order, and the last is its result."""

    name: str
    parameters: tuple[Expr, ...]
    exprs: tuple[Expr, ...]
    length: int


class Formula:
    """A function of expressions, as a decorator. `inline` gives its body instead of a call."""

    def __init__(self, inline: Callable[..., Expr]) -> None:
        self.inline = inline
        self.__doc__ = inline.__doc__

    @functools.cache  # noqa: B019 (formulas live as long as the process)
    def body(self, dtypes: tuple[DType, ...]) -> Body:
        with ex.apart():
            parameters = tuple(ex.make("parameter", t, (), at) for at, t in enumerate(dtypes))
            exprs = ex.in_order([self.inline(*parameters)])
        return Body(
            f"{self.inline.__name__}_{dtypes[0]}",
            parameters,
            tuple(exprs),
            instruction_count(exprs),
        )

    def __call__(self, *args: Expr) -> Expr:
        return ex.make("call", self.body(tuple(a.dtype for a in args)).exprs[-1].dtype, args, self)


def body_of(call: Expr) -> Body:
    body: Body = call.attr.body(tuple([arg.dtype for arg in call.args]))
    return body


def instruction_count(exprs: Iterable[Expr]) -> int:
    """About how many instructions these expressions are, with their calls inlined."""
    return sum([body_of(e).length if e.op == "call" else e.op != "const" for e in exprs])


def from_library(
    name: str, *args: Expr, where: Expr | None = None, otherwise: Expr | None = None
) -> Expr:
    """The C library's function, called one lane at a time. With `where`, only for rare operands."""
    where = ex.const(True, ex.BOOL) if where is None else where
    otherwise = args[0] if otherwise is None else otherwise
    symbol = name + "f" * (args[0].dtype == F32)
    return ex.make("library", args[0].dtype, (where, otherwise, *args), symbol)


def precision_of(x: Expr) -> str:
    return "single" if x.dtype == F32 else "double"


def polynomial(coefficients: Sequence[float] | Mapping[str, Sequence[float]], x: Expr) -> Expr:
    """Horner's rule, from the highest power. A mapping has the coefficients for each precision."""
    first, *rest = (
        coefficients[precision_of(x)] if isinstance(coefficients, Mapping) else coefficients
    )
    return functools.reduce(lambda total, c: ex.fma(total, x, c), rest, ex.like(x, first))


def with_sign(magnitude: Expr, sign: Expr) -> Expr:
    return ex.binary("copysign", magnitude, sign)


def sqrt(x: Expr) -> Expr:
    return ex.unary("sqrt", x)

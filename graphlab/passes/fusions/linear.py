"""A product with its bias, and with the activation that follows, as one op."""

from typing import Any

from graphlab.graph import Node
from graphlab.passes.fusions.activations import activation_name, relu, smooth_activation
from graphlab.passes.fusions.spellings import cast, is_parameter, parameter
from graphlab.rewriting import NO_MATCH, AnyOf, Match, Maybe, Op, Operand, fusion
from graphlab.rewriting.operands import extents

_DOT = Op("dot_general", "a", "b", name="dot")
_PRODUCT = cast(Maybe(("transpose", "reshape"), _DOT, name="view"))


def _result_axes(dot: Node) -> tuple[list[int], list[int]]:
    """The axes of a product's result that come from its left operand, and from its right."""
    (contracted, _), (batch, _) = dot.params["dimension_numbers"]
    middle = dot.inputs[0].ndim - len(contracted)
    return list(range(len(batch), middle)), list(range(middle, dot.output.ndim))


def _sides(dot: Node, view: Node | None) -> list[tuple[list[int], list[int]]]:
    """Each way to read the result's axes as features and as rows."""
    left, right = _result_axes(dot)
    if view and view.inputs[0] is not dot.output:
        return []
    if view and view.op == "reshape":
        last = view.output.ndim - 1
        kept = right == [dot.output.ndim - 1] and view.output.shape[-1:] == dot.output.shape[-1:]
        return [([last], list(range(last)))] if kept and not view.params["dimensions"] else []
    if view:
        order = view.params["permutation"]
        left, right = (sorted(map(order.index, side)) for side in (left, right))
    return [(right, left), (left, right)]


def _is_bias(bias_in_place: Operand, dot: Node, view: Node | None, match: Match) -> Any:
    shape, result = (view or dot).output.shape, match.root.output
    if dot.output.size != result.size or not is_parameter(match.state.bound, "bias", result):
        return NO_MATCH
    sizes = extents(bias_in_place, len(shape))
    for features, rows in _sides(dot, view):
        if (
            features == list(range(len(shape) - len(features), len(shape)))
            and all(sizes[axis] == shape[axis] for axis in features)
            and all(sizes[axis] == 1 for axis in rows)
        ):
            return None
    return NO_MATCH


matmul_add = fusion(
    "matmul_add",
    Op("add", _PRODUCT, parameter("bias")),
    where=_is_bias,
    kind="linear",
    operands=("a", "b", "bias"),
    regroup=True,
    doc="a @ b + bias, where the bias runs along the last axes, is one `linear` op. Exact.",
)


def _names_activation(activation: Node, leak: float | None = None) -> dict[str, str]:
    return {"activation": activation_name(activation, leak)}


_LAYER = AnyOf(Op("linear", ...), _PRODUCT)

linear_relu = fusion(
    "linear_relu",
    relu(_LAYER),
    where=_names_activation,
    doc="A product, any bias and a plain, capped or leaky ReLU are one op. Exact, slopes too.",
)

linear_activation = fusion(
    "linear_activation",
    smooth_activation(_LAYER),
    where=_names_activation,
    doc="A product, any bias and a GELU, SiLU, tanh or sigmoid are one op. Exact.",
)

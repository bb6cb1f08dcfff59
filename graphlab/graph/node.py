"""One operation in a graph."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from jax import lax
from jax.extend import core as jex

from graphlab.graph import compat, keys, ops, scopes
from graphlab.graph.cached import cached
from graphlab.graph.source import JAX_FOLDER, Source, locate
from graphlab.graph.values import Value

if TYPE_CHECKING:
    from graphlab.graph.graph import Graph

# These algorithms only say that sums of this type are kept in 32 bits, as the rules assume anyway.
_OWN_TYPES = {"BF16_BF16_F32": "bfloat16", "F16_F16_F32": "float16"}


class OriginalDerivative(functools.partial[Any]):
    """The `custom_jvp` rule of a replacement: the derivative of the code that it has replaced."""


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Marks the nodes of one fused op while passes see through it. Groups compare by identity."""

    fused_op: Node

    @property
    def kind(self) -> str:
        return self.fused_op.op


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An equation, or a fused op.

    `op` is the primitive's name, or the kind of a fused op, whose attributes are its `params`.
    Nested jaxprs are graphs in `bodies`, not in `params`. A scan has `num_consts` and `num_carry`
    on every JAX version. `outer` is the name stack of the loops and calls that the node is in.
    """

    op: str
    primitive: jex.Primitive
    params: Mapping[str, Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    source_info: Any
    ctx: Any
    bodies: tuple[Graph, ...] = ()
    effects: frozenset[Any] = frozenset()
    fused: bool = False
    group: Group | None = None
    outer: scopes.NameStack = scopes.TOP

    def replace(self, **changes: Any) -> Node:
        # Several times quicker than `dataclasses.replace`, and every pass leans on it.
        node = object.__new__(Node)
        vars(node).update(zip(_FIELDS, _field_values(self), strict=True), **changes)
        if len(vars(node)) > len(_FIELDS):
            raise TypeError(f"A node has no {', '.join(changes.keys() - _FIELDS)}.")
        return node

    def __call__(self, *operands: Any, **params: Any) -> Any:
        """Apply this operation to arrays or tracers, optionally with some parameters changed."""
        from graphlab.graph.export import bind

        return bind(self.replace(params={**self.params, **params}) if params else self, operands)

    @property
    def output(self) -> Value:
        """The result of a node that has exactly one."""
        (value,) = self.outputs
        return value

    @cached
    def source(self) -> Source:
        """The user's line that made this node, past any library frames."""
        return locate(self.source_info.traceback)[1]

    @property
    def name_stack(self) -> scopes.NameStack:
        """JAX's scopes and transformations around this node, from the top of the program."""
        return self.outer + self.source_info.name_stack

    @cached
    def scope(self) -> str:
        """The layer that this node belongs to, as a whole path such as "blocks/0/attention".

        The path is the same in a loop, in a kernel and in a gradient. A fused op or a kernel
        belongs to the innermost layer that holds all its products, or else all its arithmetic.
        """
        parts = [node for node in self.bodies[0].walk() if not node.bodies] if self.fused else []
        main = (
            [node for node in parts if node.op in ops.PRODUCTS]
            or [node for node in parts if node.op not in ops.VIEWS]
            or parts
        )
        paths = [scopes.names(node.name_stack) for node in main or [self]]
        return "/".join(paths[0][: scopes.shared_length(paths)])

    @property
    def is_backward(self) -> bool:
        """Whether the node is part of the backward pass of a gradient."""
        return scopes.is_transposed(self.name_stack)

    @property
    def mesh(self) -> Any:
        return compat.context_mesh(self.ctx)

    @property
    def has_effects(self) -> bool:
        """Whether running the node, or a custom rule of it under a transformation, has effects."""
        if self.bodies:
            return any(body.has_effects for body in self.bodies) or self._rule_has_effects
        return bool(self.effects)

    @cached
    def _rule_has_effects(self) -> bool:
        from graphlab.graph.rule_effects import rule_has_effects

        return rule_has_effects(self)

    @cached
    def is_replacement(self) -> bool:
        """Whether this is a call that `with_derivative_of` has made, going by its rule."""
        if self.op != "custom_jvp_call":
            return False
        return any(
            isinstance(rule, OriginalDerivative) for rule in compat.custom_rule(self.params)[0]
        )

    @cached
    def is_pure(self) -> bool:
        """Whether the node may be merged, moved or repeated. False for an unknown primitive."""
        if self.effects and not self.bodies:
            return False
        return (
            (self.fused or self.op in ops.PURE)
            and all(value.is_array for value in self.inputs)
            and all(body.is_pure for body in self.bodies)
            and not (self.bodies and self._rule_has_effects)
            and all(map(_is_pure_jaxpr, jex.jaxprs_in_params(self.params)))
        )

    @property
    def is_opaque(self) -> bool:
        """Whether graphlab cannot tell what the node computes: an exported call, a callback."""
        return not (self.bodies or self.op in ops.PURE or self.op in ops.NO_ARITHMETIC)

    @cached
    def fixes_arithmetic(self) -> bool:
        """Whether the node names an algorithm, an accuracy, or a precision for one operand alone.

        Its types then do not tell how it rounds or when it overflows, so it must stay as it is.
        """
        if self.bodies:
            inner = (node for body in self.bodies for node in body.nodes)
            is_call = self.op not in ("cond", "scan", "while")
            return is_call and any(node.fixes_arithmetic for node in inner)
        precision = self.params.get("precision")
        if isinstance(precision, lax.DotAlgorithmPreset):
            return any(value.dtype.name != _OWN_TYPES.get(precision.name) for value in self.inputs)
        even = precision is None or (type(precision) is tuple and precision[0] == precision[1])
        return not even or self.params.get("accuracy") is not None

    @cached
    def is_foldable(self) -> bool:
        """Whether the node could run ahead of time, were its operands known."""
        return (
            self.is_pure
            and self.op not in ops.UNFOLDABLE
            and not self.fixes_arithmetic
            and not any(value.is_symbolic or value.placement for value in self.outputs)
            and all(node.is_foldable for body in self.bodies for node in body.nodes)
        )

    @property
    def is_plain_call(self) -> bool:
        """Whether the node is a call that means no more than its body."""
        if self.op not in ops.PLAIN_CALLS or "inlineable" in (self.ctx.xla_metadata or {}):
            return False
        return self.op != "jit" or compat.is_plain_jit(self.params)

    @cached
    def jax_function(self) -> str | None:
        """The name of a `custom_jvp` function that JAX itself defines, such as "relu"."""
        if self.op != "custom_jvp_call":
            return None
        modules = [
            str(getattr(f, "__module__", "")) for f in compat.custom_rule(self.params)[0] if f
        ]
        if modules and all(module.startswith("jax.") for module in modules):
            info = self.bodies[0].debug_info
            return str(info.func_name) if JAX_FOLDER in info.func_src_info else None
        return None

    @cached
    def key(self) -> Hashable:
        """Equal for nodes that apply the same operation, whatever their operands."""
        params = self.params
        if self.op == "custom_jvp_call":
            params = {**params, "jvp_jaxpr_fun": compat.custom_rule(params)}
        return (
            self.op,
            self.primitive,
            self.ctx,
            tuple([(name, keys.param_key(params[name])) for name in sorted(params)]),
            tuple([body.key for body in self.bodies]),
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(repr, side)) for side in (self.inputs, self.outputs))
        return f"<{self.op}({inputs}) -> {outputs}>"


_FIELDS = tuple(field.name for field in dataclasses.fields(Node))
_field_values = operator.attrgetter(*_FIELDS)


def _is_pure_jaxpr(jaxpr: Any) -> bool:
    return not jaxpr.effects and all(
        eqn.primitive.name in ops.PURE
        and all(map(_is_pure_jaxpr, jex.jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )

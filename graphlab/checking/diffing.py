"""`diff`: the nodes by which two graphs differ."""

import dataclasses
from collections.abc import Hashable
from typing import Any

from graphlab.checking.pairing import best_pairing, types_of
from graphlab.checking.programs import two_versions
from graphlab.graph import Captured, Const, Graph, Node, compat, ops
from graphlab.graph.display import Displayed
from graphlab.graph.keys import param_key, value_key
from graphlab.graph.printing import describe_params

_LISTED = 40
_OWN_PARAMS = ("name", "length", "reverse", "unroll", "differentiated", "mesh")
"""The parameters of a node with bodies that do not merely follow from its operands."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diff(Displayed):
    """The nodes `removed` from `before` and `added` in `after`. It is false if nothing differs.

    A node with other parameters, constants, types or operands is in both. `rewired` has the
    loops and calls whose bodies return other values of the same nodes, and None if the graph does.
    """

    before: Graph
    after: Graph
    removed: tuple[Node, ...]
    added: tuple[Node, ...]
    rewired: tuple[Node | None, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.rewired)

    @property
    def summary(self) -> str:
        return f"{len(self.removed):,} removed, {len(self.added):,} added" if self else "no change"

    def lines(self) -> list[str]:
        """A line for each change."""
        lines = [*(_line("-", n) for n in self.removed), *(_line("+", n) for n in self.added)]
        owners = (f"`{n.op}` at {n.source}" if n else "the graph" for n in self.rewired)
        return lines + [f"! {owner} has other inputs or outputs" for owner in owners]

    def __repr__(self) -> str:
        lines = self.lines()
        if len(lines) > _LISTED:
            lines[_LISTED:] = [f"and {len(lines) - _LISTED:,} more, which .lines() has"]
        return "\n".join([f"<Diff: {self.summary}>", *lines])


def _line(sign: str, node: Node) -> str:
    params = describe_params(node)
    call = repr(node)[1:-1].replace("(", f"[{params}](", 1) if params else repr(node)[1:-1]
    return f"{sign} {call}  # {node.source}" + f", in {node.scope}" * bool(node.scope)


def diff(before: Any, after: Any, /, *args: Any, **options: Any) -> Diff:
    """The difference in structure between two jaxprs, graphs or runs' results.

    Functions and modules are traced on `args`. `after` may also be a pass or a pipeline. A change
    inside a loop, a call or a fused op is that of the nodes inside.

    >>> found = graphlab.diff(lambda x: jnp.exp(jnp.sin(x)), lambda x: jnp.exp(-jnp.sin(x)), 1.0)
    >>> found.removed, found.added
    ((), (<neg(f32[]) -> f32[]>,))
    """
    (old, _), (new, _), _ = two_versions(before, after, args, options, runs=False)
    differ = _Differ()
    differ.compare(old, new, None)
    removed = dict.fromkeys(node for node in old.walk() if node in differ.removed)
    added = dict.fromkeys(node for node in new.walk() if node in differ.added)
    return Diff(old, new, tuple(removed), tuple(added), tuple(differ.rewired))


class _Differ:
    def __init__(self) -> None:
        self.removed: set[Node] = set()
        self.added: set[Node] = set()
        self.rewired: list[Node | None] = []
        self._done: set[tuple[Graph, Graph]] = set()
        self._numbers: dict[Hashable, int] = {}
        self._contents: dict[int, int] = {}

    def compare(self, old: Graph, new: Graph, owner: Node | None) -> None:
        if old is new or (old, new) in self._done:
            return
        self._done.add((old, new))
        labels = {node: self._label(node) for node in (*old.nodes, *new.nodes)}
        pairing = best_pairing(old, new, labels, self._constant)
        self.removed.update(pairing.removed)
        self.added.update(pairing.added)
        for node, partner in pairing.partner.items():
            for inner_old, inner_new in zip(partner.bodies, node.bodies, strict=True):
                self.compare(inner_old, inner_new, node)
        retyped = owner is None and types_of(old.inputs) != types_of(new.inputs)
        if retyped or not pairing.agree(old.outputs, new.outputs):
            self.rewired.append(owner)

    def _label(self, node: Node) -> int:
        """Equal for nodes that do the same, whatever they read and their bodies hold."""
        label: Hashable
        name = str(node.params.get("name")) if node.op == "jit" else ""
        if node.fused or name.startswith(ops.FUSED_PREFIX):  # A jaxpr keeps only its kind.
            label = ops.FUSED_PREFIX + node.op if node.fused else name
        elif node.bodies:
            own = [param_key(node.params.get(name)) for name in _OWN_PARAMS]
            function = describe_params(node) if node.op.startswith("custom_") else ""
            label = node.op, len(node.bodies), function, *own
        else:
            params = [(k, str(p) if compat.is_jaxpr(p) else p) for k, p in node.params.items()]
            constants = [self._constant(v) for v in node.inputs if isinstance(v, Captured)]
            settings = frozenset(map(param_key, params))
            label = node.op, settings, types_of(node.outputs), frozenset(constants)
        return self._numbers.setdefault(label, len(self._numbers))

    def _constant(self, value: Captured) -> Hashable:
        if not (isinstance(value, Const) and value.is_numeric):
            return value_key(value)
        if id(value.data) not in self._contents:
            self._contents[id(value.data)] = hash(value.numpy().tobytes())
        return value.shape, value.dtype, self._contents[id(value.data)]

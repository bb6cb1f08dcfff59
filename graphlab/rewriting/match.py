"""One match of a rule: whether it may be applied, and the code that replaces it."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.analysis.views import uniform
from graphlab.graph import Const, Declined, Graph, Node, Value, current_target, ops, trace
from graphlab.graph.cached import cached
from graphlab.graph.keys import param_key
from graphlab.graph.printing import describe_params
from graphlab.rewriting.matcher import State
from graphlab.rewriting.operands import Operand
from graphlab.rewriting.rules import KEEP, Decline, Function, Rule, parameters
from graphlab.rewriting.traced import TracedPattern, precision_of

_wanted = functools.lru_cache(4096)(parameters)


class RuleError(Exception):
    """A rule's guard or replacement failed, or the replacement has the wrong type."""


@dataclasses.dataclass(eq=False)
class Match:
    """A rule's pattern found in `graph`; a guard gets it by naming an argument `match`."""

    rule: Rule
    graph: Any
    state: State
    roots: tuple[Node, ...]
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    form: str = ""

    @property
    def root(self) -> Node:
        return self.roots[0]

    @property
    def root_operands(self) -> list[Operand]:
        """All that the root reads."""
        return [Operand.of(self.graph, value) for value in self.root.inputs]

    @cached
    def outputs(self) -> tuple[Value, ...]:
        return tuple(value for root in self.roots for value in root.outputs)

    @cached
    def nodes(self) -> tuple[Node, ...]:
        """Every matched node, with the broadcasts and casts between them, in no set order."""
        return tuple(dict.fromkeys((*self.state.nodes, *self.state.between)))

    @cached
    def operands(self) -> list[Value]:
        """What the replacement may read."""
        named = {name: self.state.bound.get(name) for name in self.rule.names} | {**self.extra}
        bound = [leaf.value for leaf in _leaves([*named.values()]) if isinstance(leaf, Operand)]
        made = {value for node in self.nodes for value in node.outputs}
        return bound + [v for node in self.nodes for v in node.inputs if v not in made]

    @cached
    def site(self) -> str:
        """Names this match and any other of the same shapes, alike in every process."""
        if not self.rule.pick:
            return ""
        arrays = [repr(b.value) for b in self.state.bound.values() if isinstance(b, Operand)]
        arrays = arrays or [repr(value) for value in self.root.inputs]
        return f"{self.rule.name}({', '.join(arrays)}) {describe_params(self.root)}".strip()

    def declined(self, reason: str) -> Declined:
        """A note; it offers the rule's forms only if the guard found them to be right."""
        forms = tuple(self.rule.forms) if self.form == KEEP else ()
        name, nodes = self.rule.name, self.state.nodes
        return Declined(name, self.root, reason, matched=nodes, site=self.site, forms=forms)

    def check(self) -> Decline | None:
        """Ask the guard."""
        verdict = self._guarded(self._ask, self.rule.where) if self.rule.where else None
        if isinstance(verdict, Decline):
            return verdict
        if isinstance(verdict, Mapping):
            self.extra = verdict
        elif not verdict and (verdict is not None or _is_lambda(self.rule.where)):
            return Decline(f"its guard returned {verdict}")
        if self.rule.single_device and current_target().sharded:
            return Decline("the program runs on several devices, where this would move data")
        # A fusion keeps its nodes, and a pattern written as code has matched their parameters.
        rewrites_freely = not self.rule.kind and not isinstance(self.rule.pattern, TracedPattern)
        for node in self.state.nodes:
            if rewrites_freely and node.fixes_arithmetic:
                return Decline(
                    f"`{node.op}` at {node.source} sets its own algorithm, precision or accuracy"
                )
            if node.has_effects:
                return Decline(f"`{node.op}` at {node.source} has an effect")
            if node.ctx is not self.root.ctx:
                return Decline(f"`{node.op}` at {node.source} has another mesh or XLA metadata")
        return None

    def choose(self) -> Decline | None:
        """Settle on one of the rule's forms."""
        rule = self.rule
        if rule.pick:
            chosen = rule.choices.get(self.site) or rule.choices.get(rule.name)
            form = chosen or self._guarded(self._ask, rule.pick)
            if isinstance(form, Decline) or form == KEEP:
                self.form = KEEP
                return form if isinstance(form, Decline) else Decline("the plain form was chosen")
            self.form = form
        return None

    def escape(self, graph: Graph) -> Decline | None:
        """Decline if an inner value that is expensive to compute twice is needed elsewhere."""
        inside = set(self.nodes)
        kept = {b.value for b in _leaves([*self.arguments().values()]) if isinstance(b, Operand)}
        for node in self.nodes:
            for value in () if node in self.roots else node.outputs:
                reader = next((n for n in graph.users(value) if n not in inside), None)
                if not reader and not graph.returns(value):
                    continue
                needed = _expensive_source(graph, value, inside, kept)
                if needed and needed not in self.roots:
                    what = "the product" if needed.op == "dot_general" else f"the `{needed.op}`"
                    by = f"read by `{reader.op}` at {reader.source}" if reader else "an output"
                    return Decline(f"{what} is also {by}")
        return None

    def arguments(self) -> dict[str, Any]:
        """What the chosen replacement asks for."""
        return self._select(self.rule.forms[self.form]) if self.form in self.rule.forms else {}

    def code(self, cache: dict[Hashable, Any]) -> tuple[Graph, list[Value]] | Decline:
        """The traced replacement and its operands. Equal signatures are traced once."""
        arguments = self.arguments()
        arrays = [leaf for leaf in _leaves([*arguments.values()]) if isinstance(leaf, Operand)]
        key = (
            self.rule,
            self.form,
            self.root.ctx,
            tuple([value.aval for value in self.outputs]),
            self._may_spread,
            self._precision,
            tuple(map(_signature, arguments.values())),
        )
        if key not in cache:
            cache[key] = self._guarded(self._trace, arguments, arrays)
        code = cache[key]
        return code if isinstance(code, Decline) else (code, [array.value for array in arrays])

    def _trace(self, arguments: dict[str, Any], arrays: list[Operand]) -> Graph | Decline:
        refusals: list[Decline] = []

        def replacement(*tracers: Any) -> Any:
            given = iter(tracers)

            def fill(thing: Any) -> Any:
                if isinstance(thing, Operand):
                    tracer = next(given)
                    return tracer if tracer.shape == thing.shape else tracer.reshape(thing.shape)
                return type(thing)(map(fill, thing)) if type(thing) in (list, tuple) else thing

            result = _call(self.rule.forms[self.form], {k: fill(v) for k, v in arguments.items()})
            if isinstance(result, Decline):
                refusals.append(result)
                return ()
            return self._fitted(jax.tree.leaves(result))

        code = trace(
            replacement, [array.value.aval for array in arrays], self.root, self._precision
        )
        if refusals:
            return refusals[0]
        if [v.placement for v in code.outputs] != [v.placement for v in self.outputs]:
            return Decline("the replacement would be sharded differently")
        return code

    @property
    def _precision(self) -> str | None:
        return precision_of(self.state) if self.state.exact else None

    @cached
    def _may_spread(self) -> bool:
        """Whether the match owes its shape in part to a broadcast or a uniform constant."""
        return bool(self.state.between) or any(
            isinstance(value, Const) and value.shape and uniform(self.graph, value)[0] is not None
            for node in self.state.nodes
            for value in node.inputs
        )

    def _fitted(self, results: list[Any]) -> list[Any]:
        """The results, spread as far as the broadcasts and constants in the match spread them."""
        if getattr(self.rule.pattern, "ends_in_reshape", False):
            pairs = zip(results, self.outputs, strict=False)
            results = [jnp.reshape(y, v.shape) if jnp.size(y) == v.size else y for y, v in pairs]
        types = [jax.typeof(result) for result in results]
        fits = len(types) == len(self.outputs) and all(
            new.dtype == old.dtype
            and (new.shape == old.shape or (self._may_spread and _spreads(new.shape, old.shape)))
            for new, old in zip(types, self.outputs, strict=True)
        )
        if not fits:
            gives = [Value(aval) for aval in types]
            raise TypeError(f"it gives {gives} where the match gave {list(self.outputs)}")
        return [
            new if jnp.shape(new) == old.shape else _spread(new, old.shape)
            for new, old in zip(results, self.outputs, strict=True)
        ]

    def _select(self, function: Function) -> dict[str, Any]:
        known = {**dict.fromkeys(self.rule.names), **self.state.bound, **self.extra}
        wanted = _wanted(function)
        if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
            return known
        return {name: known[name] for name in wanted if name in known}

    def _ask(self, function: Function) -> Any:
        match = {"match": self} if "match" in _wanted(function) else {}
        return _call(function, {**self._select(function), **match})

    def _guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            values = [value for node in self.nodes for value in (*node.inputs, *node.outputs)]
            if any(value.is_symbolic for value in values):
                return Decline("it needs sizes that are symbolic here")
            if any(value.placement for value in values):
                return Decline(f"it does not fit these sharded arrays ({type(error).__name__})")
            raise RuleError(
                f"Rule `{self.rule.name}` failed on `{self.root.op}` at {self.root.source}: {error}"
            ) from error


def _is_lambda(guard: Function | None) -> bool:
    """A function may accept by running to its end; from a lambda, None is a failed `and`."""
    return getattr(guard, "__name__", "") == "<lambda>"


def _call(function: Function, arguments: dict[str, Any]) -> Any:
    by_position = [name for name, p in _wanted(function).items() if p.kind is p.POSITIONAL_ONLY]
    return function(
        *[arguments.pop(name) for name in by_position if name in arguments], **arguments
    )


def _spreads(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a == 1 or a == b for a, b in pairs)


def _spread(array: Any, shape: tuple[int, ...]) -> Any:
    return lax.broadcast_in_dim(array, shape, range(len(shape) - jnp.ndim(array), len(shape)))


def _expensive_source(
    graph: Graph, value: Value, inside: set[Node], kept: set[Value]
) -> Node | None:
    """The matched node whose work a reader of `value` would keep alive, past cheap steps."""
    while (node := graph.producer(value)) in inside and value not in kept:
        assert node is not None
        if graph.is_constant(value) or all(v.size == 1 for v in (value, *node.inputs)):
            return None
        if node.op not in ops.VIEWS and node.op != "convert_element_type":
            return node
        value = node.inputs[0]
    return None


def _leaves(thing: Any) -> list[Any]:
    if type(thing) in (list, tuple):
        return [leaf for item in thing for leaf in _leaves(item)]
    return [thing]


def _signature(thing: Any) -> Any:
    if isinstance(thing, Operand):
        return thing.value.aval, thing.shape
    if isinstance(thing, Node):
        layers = tuple([n.source_info.name_stack for body in thing.bodies for n in body.walk()])
        return thing.key, tuple([value.aval for value in (*thing.inputs, *thing.outputs)]), layers
    if type(thing) in (list, tuple):
        return tuple(map(_signature, thing))
    return param_key(thing)

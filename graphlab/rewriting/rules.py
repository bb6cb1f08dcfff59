"""A rule: a pattern, an optional guard and a replacement."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphlab.graph import Node, ops
from graphlab.graph.cached import cached
from graphlab.graph.tracing import check_kind
from graphlab.rewriting.matcher import Matcher, State
from graphlab.rewriting.patterns import AnyOf, Custom, Op, Pattern
from graphlab.rewriting.searching import Search
from graphlab.rewriting.traced import TracedPattern

Function = Callable[..., Any]
KEEP = "keep"
"""The form, of any rule that has several, that leaves the match alone."""


@dataclasses.dataclass(frozen=True)
class Decline:
    """What a guard or a replacement returns to leave a match alone, with the reason."""

    reason: str


NO_MATCH = Decline("its guard does not count this as a match")
"""Declines without a record: for a match that only looks like one."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """Made by `rule`, `fusion` or `alternatives`, and run by `rewrite`."""

    name: str
    pattern: Pattern | TracedPattern
    where: Function | None = None
    forms: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    pick: Function | None = None
    choices: Mapping[str, str] = dataclasses.field(default_factory=dict)
    kind: str | None = None
    operands: tuple[str, ...] = ()
    doc: str = ""
    shares: bool = False
    regroup: bool = False
    single_device: bool = False
    platform: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.pattern, Pattern) and not self.pattern.roots():
            raise TypeError(f"The pattern of rule `{self.name}` must end in an Op.")
        # A guard may add names, so only the first function to run can be held to the pattern's.
        first = [self.where] if self.where else [*self.forms.values(), self.pick]
        for function in filter(None, first):
            if unknown := [n for n in required(function) if n not in {*self.names, "match"}]:
                raise TypeError(
                    f"Rule `{self.name}` asks for {unknown}, but its pattern binds {self.names}."
                )

    @cached
    def names(self) -> list[str]:
        return self.pattern.names()

    @cached
    def roots(self) -> frozenset[str]:
        return self.pattern.roots()

    def matches(self, matcher: Matcher, node: Node) -> Iterator[tuple[State, tuple[Node, ...]]]:
        """Each match that ends in `node`, with the nodes whose results it replaces."""
        if isinstance(self.pattern, Search):
            return self.pattern.matches(matcher.graph, node)
        if isinstance(self.pattern, TracedPattern):
            return self.pattern.matches(matcher, node, self.regroup)
        return ((state, (node,)) for state in matcher.at(self.pattern, node, regroup=self.regroup))

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def required(function: Function) -> list[str]:
    return [
        name
        for name, p in parameters(function).items()
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def _pattern(pattern: Any, shapes: Sequence[Any] | None) -> Pattern | TracedPattern:
    if isinstance(pattern, Pattern):
        return pattern
    if callable(pattern):
        return TracedPattern(pattern, shapes)
    raise TypeError(
        f"A pattern is a JAX function, such as lambda x: jnp.log(1 + x), or an Op; got {pattern!r}."
    )


def rule(
    pattern: Pattern | Function,
    *,
    where: Function | None = None,
    shapes: Sequence[Any] | None = None,
    name: str | None = None,
    **options: Any,
) -> Callable[[Function], Rule]:
    """Make a rule of the decorated replacement, which is JAX code.

    The guard `where` and the replacement each name, as arguments, what they want of the pattern's
    names. The guard sees arrays as `Operand`s and may ask for the `match`. It returns False or a
    `Decline` to refuse, or a dict of further arguments for the replacement. `shapes` are examples
    for a pattern that cannot be traced on scalars.

    Options: `shares=True` fires even if inner values have other readers; `regroup` lets a match
    take some terms of a longer sum or product (the default for a function); `single_device=True`
    declines in a sharded program; `platform` limits the rule to a "cpu" or "gpu" target.

    >>> @graphlab.rule(lambda x: jnp.log(1 + x))
    ... def use_log1p(x):
    ...     return jnp.log1p(x)
    >>> jaxpr = jax.make_jaxpr(lambda x: jnp.log(x + 1))(jnp.ones(3))
    >>> graphlab.pipeline([graphlab.rewrite([use_log1p])])(jaxpr)
    { lambda ; a:f32[3]. let b:f32[3] = log1p a in (b,) }
    """
    parsed = _pattern(pattern, shapes)
    options.setdefault("regroup", isinstance(parsed, TracedPattern))

    def define(replacement: Function) -> Rule:
        doc = inspect.getdoc(replacement) or ""
        return Rule(
            name or replacement.__name__, parsed, where, {"": replacement}, doc=doc, **options
        )

    return define


def alternatives(
    pattern: Pattern | Function,
    forms: Mapping[str, Function],
    *,
    where: Function | None = None,
    shapes: Sequence[Any] | None = None,
    name: str | None = None,
    **options: Any,
) -> Callable[[Function], Rule]:
    """Make a rule with several equivalent replacements, of the decorated cost model.

    The cost model takes what a guard takes, and returns the name of a form or a `Decline`. It
    must speak of speed alone, since `tune` overrules it; what is *right* is for `where`.

    >>> forms = {"product": lambda x: x * x * x, "power": lambda x: x**3}
    >>> @alternatives(Op("pow", "x", 3.0), forms)
    ... def cube(x):
    ...     return "product" if x.size > 100 else Decline("too small to matter")
    """

    def define(pick: Function) -> Rule:
        doc = inspect.getdoc(pick) or ""
        parsed = _pattern(pattern, shapes)
        return Rule(name or pick.__name__, parsed, where, dict(forms), pick, doc=doc, **options)

    return define


def fusion(
    name: str,
    pattern: Pattern | Function | Sequence[str],
    *,
    where: Function | None = None,
    shapes: Sequence[Any] | None = None,
    kind: str | None = None,
    operands: Sequence[str] = (),
    doc: str = "",
    **options: Any,
) -> Rule:
    """A rule that gathers the matched nodes, unchanged, into one fused op called `kind` or `name`.

    `pattern` may be a chain of op names, first to last. The op reads the arrays named in
    `operands` first; a dict that the guard returns becomes its attributes.

    >>> sin_exp = graphlab.fusion("sin_exp", ["sin", "exp"])
    >>> jaxpr = jax.make_jaxpr(lambda x: jnp.exp(jnp.sin(x)))(1.0)
    >>> graphlab.rewrite([sin_exp])(Graph.from_jaxpr(jaxpr)).nodes
    (<sin_exp(f32[]) -> f32[]>,)
    """
    check_kind(kind or name)
    parsed = _chain(pattern) if isinstance(pattern, list | tuple) else _pattern(pattern, shapes)
    return Rule(
        name, parsed, where, kind=kind or name, operands=tuple(operands), doc=doc, **options
    )


def _chain(names: Sequence[str]) -> Pattern:
    """Ops of which each reads the one before, as any of its operands."""
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"A chain is a list of op names, such as ['sin', 'exp']; got {names!r}.")
    pattern: Pattern = AnyOf(Op(names[0], ...), Custom(names[0], ...))
    for step, name in enumerate(names[1:]):
        counts = (2,) if name in ops.COMMUTATIVE else (1, 2, 3)
        slots = [(n, at) for n in counts for at in range(1 if name in ops.COMMUTATIVE else n)]
        pattern = AnyOf(
            Custom(name, pattern),
            *(
                Op(
                    name,
                    *(pattern if i == at else f"_{step}_{i}" for i in range(n)),
                    name=f"_{step}",
                )
                for n, at in slots
            ),
        )
    return pattern

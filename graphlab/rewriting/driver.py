"""`rewrite`: a pass made of rules."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping

from graphlab.graph import Graph, Node, current_target, everywhere
from graphlab.graph.nesting import inline_everywhere, is_open
from graphlab.rewriting.rules import KEEP, Rule
from graphlab.rewriting.screening import Screen
from graphlab.rewriting.sweep import peephole_sweep, sweep
from graphlab.rewriting.traced import TracedPattern


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rewrite:
    """A pass that applies rules. See `rewrite`."""

    rules: tuple[Rule, ...]
    name: str
    peephole: bool = False
    enter: Callable[[Node], bool] = is_open
    _screens: dict[str, Screen] = dataclasses.field(default_factory=dict, init=False)

    def __call__(self, graph: Graph) -> Graph:
        platform = current_target().platform
        if platform not in self._screens:
            rules = [rule for rule in self.rules if rule.platform in (None, platform)]
            self._screens[platform] = Screen(rules)
        screen = self._screens[platform]

        def flat(graph: Graph) -> Graph:
            if graph.ops.isdisjoint(screen.roots):
                return graph
            return peephole_sweep(graph, screen) if self.peephole else sweep(graph, screen)

        # Patterns reach across calls; the calls stay if nothing comes of opening them.
        opened = graph if self.peephole or not screen.roots else inline_everywhere(graph)
        result = everywhere(flat, opened, self.enter)
        return graph.with_notes(result.notes) if result.same_as(opened) else result

    def without(self, names: Collection[str]) -> "Rewrite":
        return dataclasses.replace(self, rules=tuple(r for r in self.rules if r.name not in names))

    def choosing(self, choices: Mapping[str, str]) -> "Rewrite":
        """Overrule cost models. A key is a rule's name or one of its sites; a value is a form."""
        rules = []
        for rule in self.rules:
            own = {k: form for k, form in choices.items() if k.partition("(")[0] == rule.name}
            if unknown := set(own.values()) - {KEEP, *rule.forms} if rule.pick else None:
                known = [*rule.forms, KEEP]
                raise ValueError(f"Rule `{rule.name}` has no form {sorted(unknown)}, only {known}.")
            rules.append(
                dataclasses.replace(rule, choices={**rule.choices, **own}) if own else rule
            )
        return dataclasses.replace(self, rules=tuple(rules))

    def __repr__(self) -> str:
        return f"<pass {self.name}: {', '.join(dict.fromkeys(r.name for r in self.rules))}>"


def rewrite(
    rules: Iterable[Rule],
    *,
    name: str = "rewrite",
    peephole: bool = False,
    enter: Callable[[Node], bool] = is_open,
) -> Rewrite:
    """A pass that applies `rules` in one sweep: the longest match wins, and none overlap.

    With `peephole=True` each node is instead matched against the graph as rewritten so far, first
    rule first, and inner values may have other readers. That suits local clean-ups, whose chains
    then collapse at once. `enter` picks the nodes whose bodies are rewritten too.

    >>> no_double_negation = graphlab.rule(lambda x: -(-x))(lambda x: x)
    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x: jnp.sin(-(-x)))(1.0))
    >>> [node.op for node in graphlab.rewrite([no_double_negation])(graph).nodes]
    ['sin']
    """
    if isinstance(rules, Rule):
        raise TypeError(f"rewrite takes a list of rules: write rewrite([{rules.name}]).")
    rules = tuple(rules)
    for rule in rules:
        if not isinstance(rule, Rule):
            raise TypeError(
                f"{getattr(rule, '__name__', rule)!r} is not a rule. Decorate the replacement "
                "with @graphlab.rule(pattern)."
            )
        if peephole and isinstance(rule.pattern, TracedPattern):
            if len(rule.pattern.outlines[0]) > 1:
                raise ValueError(f"`{rule.name}` has several results: leave out peephole=True.")
    return Rewrite(rules, name, peephole, enter)

"""`matches`: where rules could fire in a program."""

from collections.abc import Hashable, Iterable
from typing import Any

from graphlab.checking.programs import graph_of
from graphlab.graph.display import Displayed
from graphlab.graph.nesting import inline_everywhere
from graphlab.rewriting import Rule, rewrite
from graphlab.rewriting.candidates import Candidate, candidates


class Matches(Displayed, tuple[Candidate, ...]):
    """What `matches` gives, in running order."""

    def __repr__(self) -> str:
        return "\n".join(f"[{index}] {match}" for index, match in enumerate(self)) or "no match"


def matches(rules: Rule | Iterable[Rule], program: Any, /, *args: Any, **options: Any) -> Matches:
    """Each place where a rule could fire, those that overlap too. `match.apply()` rewrites one.

    `program` is a jaxpr, a graph, or a function or a module with its arguments.

    >>> use_log1p = graphlab.rule(lambda x: jnp.log(1 + x), name="use_log1p")(jnp.log1p)
    >>> first, second = graphlab.matches(use_log1p, lambda x: jnp.log(1 + jnp.log(1 + x)), 1.0)
    >>> [node.op for node in second.apply().nodes]
    ['add', 'log', 'log1p']
    """
    listed = rewrite([rules] if isinstance(rules, Rule) else rules).rules
    graph = inline_everywhere(graph_of(program, *args, **options))
    places: dict[Hashable, Candidate] = {}
    for match in candidates(listed, graph, {}):
        places.setdefault((match.plan.match.rule, match.form, match.nodes, match.path), match)
    return Matches(places.values())

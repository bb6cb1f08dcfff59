"""Why a rule did not fire."""

from typing import Any

from graphlab.graph.importing import as_graph
from graphlab.levels import O3
from graphlab.passes import normalise
from graphlab.rewriting import Rule
from graphlab.rewriting.diagnosis import Miss, nearest_miss
from graphlab.run import Run


def why_not(rule: Rule | str, program: Any) -> Miss:
    """A rule's nearest miss in a jaxpr, a `Graph` or a `Run`: how far it got, and what differed.

    `rule` may be the name of a built-in one, which is then tried on the normalised program.

    >>> use_log1p = graphlab.rule(lambda x: jnp.log(1 + x), name="use_log1p")(jnp.log1p)
    >>> graphlab.why_not(use_log1p, jax.make_jaxpr(lambda x: jnp.log(2 + x))(1.0))
    use_log1p matched `log`, `add` at ...: expected 1, found the constant 2.
    """
    if isinstance(program, Run):
        graphs = [program.original, *(step.graph for step in program.steps if step.modified)]
    else:
        graph = as_graph(program, "why_not")
        graphs = [normalise(graph) if isinstance(rule, str) else graph]
    rules = [r for r in O3.rules if r.name == rule] if isinstance(rule, str) else [rule]
    if not rules or not isinstance(rules[0], Rule):
        known = ", ".join(sorted({r.name for r in O3.rules}))
        raise ValueError(f"{rule!r} is not a rule. Pass one of your own, or one of: {known}.")
    misses = (nearest_miss(rule, graph) for graph in graphs for rule in rules)
    return max(misses, key=lambda miss: miss.progress)

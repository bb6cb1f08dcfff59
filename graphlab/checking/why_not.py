"""Why a rule did not fire."""

import dataclasses
from typing import Any

from graphlab.checking.programs import graph_of
from graphlab.graph import Graph
from graphlab.graph.target import as_target, is_sharded, targeting
from graphlab.levels import O3
from graphlab.rewriting import Rule
from graphlab.rewriting.diagnosis import Miss, nearest_miss, noted
from graphlab.run import Run


def why_not(rule: Rule | str, program: Any, /, *args: Any, **options: Any) -> Miss:
    """Whether a rule `.fired`, and if not, how far it got and what differed.

    For a `Run`, the answer is what happened in it. For a jaxpr, a graph, or a function with its
    arguments, it is what `rewrite([rule])` does; or `O3`, if `rule` is the name of a built-in one.

    >>> use_log1p = graphlab.rule(lambda x: jnp.log(1 + x), name="use_log1p")(jnp.log1p)
    >>> graphlab.why_not(use_log1p, jax.make_jaxpr(lambda x: jnp.log(2 + x))(1.0))
    use_log1p matched `log`, `add` at ...: expected 1, found the constant 2.
    """
    name = rule.name if isinstance(rule, Rule) else rule
    rules = [rule] if isinstance(rule, Rule) else [r for r in O3.rules if r.name == rule]
    run = program if isinstance(program, Run) else None
    if run and (recorded := noted(name, (*run.rewrites, *run.declined))):
        return recorded
    if not rules:
        known = ", ".join(sorted({r.name for r in O3.rules}))
        raise ValueError(f"{rule!r} is not a rule. Pass one of your own, or one of: {known}.")
    if run:
        return _in_run(rules, run)
    graph, device = graph_of(program, *args, **options), options.get("device")
    if isinstance(rule, str):
        return why_not(rule, O3.run(graph, device=device))
    return _alone(rules, graph, device)


def _alone(rules: list[Rule], graph: Graph, device: Any) -> Miss:
    target = as_target(device)
    with targeting(dataclasses.replace(target, sharded=target.sharded or is_sharded(graph))):
        return max((nearest_miss(rule, graph) for rule in rules), key=lambda miss: miss.progress)


def _in_run(rules: list[Rule], run: Run) -> Miss:
    """The nearest miss of a rule of which the run has no note, in any of the run's graphs."""
    steps = [step for step in run.steps if step.modified]
    graphs = [run.original, *(step.graph for step in steps)]
    misses = [_alone(rules, graph, run.platform) for graph in graphs]
    possible = [index for index, miss in enumerate(misses) if miss.fired]
    if not possible:
        return max(misses, key=lambda miss: miss.progress)
    miss = misses[possible[-1]]
    reason = (
        "it could fire on the result, but the pipeline lacks it, ran it too early, or does not "
        "enter this body"
    )
    if possible[-1] < len(steps):
        step, places = steps[possible[-1]], {node.source for node in miss.matched}
        takers = (h.rule for h in step.rewrites if places & {node.source for node in h.before})
        taker = next(takers, step.name)
        reason = f"`{taker}` changed these nodes first, in iteration {step.iteration}"
    return dataclasses.replace(miss, reason=reason, fired=False)

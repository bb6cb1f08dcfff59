"""A function, a module, a jaxpr or a graph, with its arguments, as a graph and flat arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.checking.calls import Call
from graphlab.graph import Graph, Hit, compat
from graphlab.graph.checking import check_structure
from graphlab.graph.importing import as_graph
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.run import Run

Applied = tuple[Graph, Sequence[Any]]
"""A graph, and the arrays for its inputs."""


def graph_of(fn: Any, /, *args: Any, **options: Any) -> Graph:
    """The graph of the call `fn(*args)`, in which the layers of modules have their paths.

    Its inputs are the arrays among the arguments. `options` are those of `optimize`, and
    `kwargs=` gives the call's keywords. Nothing is run or optimised.

    >>> graph = graphlab.graph_of(jax.named_scope("wave")(jnp.sin), jnp.ones(3))
    >>> [(node.op, node.scope) for node in graph.nodes]
    [('sin', 'wave')]
    """
    return as_program(fn, "graph_of") if is_traced(fn) else Call(fn, args, options).graph


def is_traced(program: Any) -> bool:
    return isinstance(program, Graph | Run) or compat.is_jaxpr(program)


def as_program(program: Any, caller: str) -> Graph:
    """The graph of a jaxpr, a graph, or a run's result."""
    graph = program.graph if isinstance(program, Run) else as_graph(program, caller)
    check_structure(graph, set())
    return graph


def applied(program: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Applied:
    """The graph of a call, and the arrays for its inputs. `pipeline=` optimises the graph."""
    options = dict(options)
    passes = options.pop("pipeline", None)
    if not is_traced(program):
        call = Call(program, args, options)
        return call.graph if passes is None else call.run(passes).graph, call.args
    if unknown := options.keys() - {"device"}:
        raise TypeError(f"{min(unknown)}= is an option for a function, and this is traced already.")
    graph, flat = as_program(program, ""), jax.tree.leaves(args)
    check_arguments(graph, flat)
    return graph if passes is None else as_pipeline(passes)(graph, **options), flat


def two_versions(
    before: Any, after: Any, args: Sequence[Any], options: Mapping[str, Any], *, runs: bool = True
) -> tuple[Applied, Applied, tuple[Hit, ...]]:
    """Two programs, or a program and what a pass makes of it, and the rewrites between them.

    Unless they are to be run, jaxprs and graphs need no arguments.
    """

    def version(program: Any) -> Applied:
        if is_traced(program) and not runs:
            return as_program(program, ""), ()
        if not is_traced(program) and not callable(program):
            kind = type(program).__name__
            raise TypeError(f"A version is a function, module, jaxpr or graph, not a {kind}.")
        return applied(program, args, {} if is_traced(program) else options)

    call = None if is_traced(before) or not callable(before) else Call(before, args, options)
    graph, flat = (call.graph, call.args) if call else version(before)
    if not is_made_of_passes(after):
        try:
            return (graph, flat), version(after), after.rewrites if isinstance(after, Run) else ()
        except Exception:  # Only calling a plain function can tell whether it is a pass.
            if is_traced(after) or not _gives_a_graph(after, graph):
                raise
    run = call.run(after) if call else as_pipeline(after).run(graph, device=options.get("device"))
    return (run.original, flat), (run.graph, flat), run.rewrites


def is_made_of_passes(item: Any) -> bool:
    """Whether it is a pipeline or a pass made of rules, and so cannot be a program."""
    return isinstance(item, Pipeline) or (
        type(item).__module__.startswith("graphlab.") and hasattr(item, "rules")
    )


def _gives_a_graph(function: Any, graph: Graph) -> bool:
    try:
        return isinstance(function(graph), Graph)
    except Exception:
        return False


def check_arguments(graph: Graph, args: Sequence[Any]) -> None:
    given = [(jnp.shape(arg), jax.typeof(arg).dtype) for arg in args]
    if given != [(value.shape, value.dtype) for value in graph.inputs]:
        types = ", ".join(jax.typeof(arg).str_short(short_dtypes=True) for arg in args)
        raise TypeError(f"The program takes {list(graph.inputs)}, but the arguments are [{types}].")

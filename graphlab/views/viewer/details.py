"""All that is known about one box of a drawing, as HTML."""

from collections.abc import Mapping
from html import escape

from graphlab.graph import Node, Value, free_values, ops
from graphlab.graph.printing import describe_params
from graphlab.graph.source import frames
from graphlab.measure.explanation import duration
from graphlab.measure.reasons import lines_of
from graphlab.views import markup, summaries
from graphlab.views.drawing.outline import Part

_MOST_TYPES, _MOST_LINES = 6, 40


def details(part: Part, seconds: Mapping[Part, float] | None) -> str:
    node = part.node
    held = sum(inner.node is not None for inner in part.walk()) - bool(node)
    facts = {
        "Reads": _types(list(node.inputs) if node else free_values(part.nodes)),
        "Gives": _types(list(part.nodes[-1].outputs)),
        "Holds": markup.count(held, "node") if held else "",
        "Scope" if node else "Path": part.scope if node else part.path,
        "Time": _time(part, seconds),
        "With": markup.clip(describe_params(node), 300) if node and node.op != ops.KERNEL else "",
    }
    rows = "".join(
        f"<dt>{name}</dt><dd>{escape(markup.clip(fact, 400))}</dd>"
        for name, fact in facts.items()
        if fact
    )
    lines = summaries.source_lines(lines_of(part.nodes)[:_MOST_LINES])
    return (
        markup.heading(part.label) + f"<dl>{rows}</dl>" + lines + _libraries(node) + _kernel(part)
    )


def _types(values: list[Value]) -> str:
    more = [f"and {len(values) - _MOST_TYPES} more"] * (len(values) > _MOST_TYPES)
    return ", ".join([*map(Value.__repr__, values[:_MOST_TYPES]), *more])


def _time(part: Part, seconds: Mapping[Part, float] | None) -> str:
    if seconds is None:
        return "press Colour by time to measure it"
    own = sum(seconds.get(inner, 0.0) for inner in part.walk())
    share = own / (sum(seconds.values()) or 1.0)
    return f"{duration(own)}, {share:.1%} of the call (an estimated share of measured ops)"


def _libraries(node: Node | None) -> str:
    """The frames between the user's line and the node, outermost first."""
    stack = frames(node.source_info.traceback)[:-1] if node else []
    calls = [f"{frame} in {frame.function}\n  {frame.code}" for frame in reversed(stack)]
    return markup.folded("Inside the library", markup.code("\n".join(calls))) if calls else ""


def _kernel(part: Part) -> str:
    marked = [outer.node for outer in part.lineage if outer.node and outer.node.op == ops.KERNEL]
    if not marked:
        holds = any(inner.node and inner.node.op == ops.KERNEL for inner in part.walk())
        return markup.note("Parts of this are kernels." if holds else "XLA compiles this.")
    if not (kernel := marked[0].params.get(ops.KERNEL)):
        return markup.note("It is in a function that graphlab.kernel marks.")
    count = markup.count(kernel.graph.size, "node")
    schedule = markup.folded("Its schedule", markup.code(summaries.head(kernel.schedule)))
    return (
        markup.note(f"It runs in a kernel of {count}, estimated at {duration(kernel.seconds)}.")
        + schedule
    )

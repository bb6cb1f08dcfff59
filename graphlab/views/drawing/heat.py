"""Finding the nodes of a graph that a profile's shares belong to."""

from collections.abc import Hashable

from graphlab.measure.profiling import Profile, result_types
from graphlab.views.drawing.outline import Part


def _keys(scope: str, source: str, op: str, result: str) -> list[Hashable]:
    """From the best description of a node to the loosest."""
    placed = [(scope, source, op, result), (scope, source, op), (scope, source), (scope, None, op)]
    return [*placed, (None, source, op), (source,)]


def seconds_of(root: Part, profile: Profile) -> dict[Part, float]:
    """Seconds per node. Nodes that are alike in scope, line, op and type get equal parts."""
    described: dict[Hashable, list[Part]] = {}
    for part in root.walk():
        if node := part.node:
            keys = _keys(part.scope, str(node.source), node.op, result_types(node))
            for key in keys[:1] if node.bodies else keys:
                described.setdefault(key, []).append(part)
    totals: dict[Hashable, float] = {}
    for share in profile.shares:
        keys = _keys(share.scope, share.source, share.primitive, share.type)
        if key := next((key for key in keys if key in described), None):
            totals[key] = totals.get(key, 0.0) + share.seconds
    seconds: dict[Part, float] = {}
    for key, time in totals.items():
        for part in described[key]:
            seconds[part] = seconds.get(part, 0.0) + time / len(described[key])
    return seconds


def heat_caption(seconds: dict[Part, float], profile: Profile) -> str:
    placed, total = 1e3 * sum(seconds.values()), 1e3 * profile.seconds
    return f"coloured by {placed:.3g} of the {total:.3g} ms measured"

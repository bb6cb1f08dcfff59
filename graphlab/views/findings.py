"""What `capture`, `first_nan`, `layer_drift`, `diff`, `matches` and a search found, as HTML."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from graphlab.checking.capturing import Values
from graphlab.checking.diffing import Diff
from graphlab.checking.drifting import Drift
from graphlab.checking.matching import Matches
from graphlab.checking.nans import FirstNan, value_range
from graphlab.graph import Graph, Node
from graphlab.measure.tables import Table
from graphlab.studies.superoptimizer import Superoptimization
from graphlab.views import markup, plots, summaries
from graphlab.views.drawing import draw_marked
from graphlab.views.markup import count
from graphlab.views.plots.findings import MOST_LAYERS
from graphlab.views.plots.style import figure, rows_height
from graphlab.views.side_by_side import coloured

_MOST_ROWS = 200


def _table(rows: Sequence[Sequence[str]], labels: int, total: int = 0) -> str:
    """`rows` begin with the header. `total` counts the others, if they are not all given."""
    header, *body = rows
    more = max(total, len(body)) - _MOST_ROWS
    rest = markup.note(f"And {more:,} more.") if more > 0 else ""
    return summaries.table(Table(header, body[:_MOST_ROWS], labels)) + rest


def _values(values: Values) -> str:
    rows = [("op", "layer", "line", "shape", "values")]
    for node, arrays in itertools.islice(values.items(), _MOST_ROWS):
        shapes = "; ".join(str(list(x.shape)) for x in arrays if hasattr(x, "shape"))
        ranges = "; ".join(filter(None, map(value_range, arrays)))
        rows.append((node.op, node.scope, str(node.source), shapes, ranges))
    return markup.heading("Values", f"of {count(len(values), 'node')}") + _table(
        rows, 5, len(values)
    )


def _first_nan(found: FirstNan) -> str:
    headline, _, operands = repr(found).partition("\n")
    return (
        markup.heading(headline)
        + summaries.source_lines([found.source])
        + markup.code(operands)
        + markup.folded("In the graph", _drawing(found.graph, [found.node], "found"))
    )


def _drift(found: Drift) -> str:
    first = found.first()
    verdict = f"passes 1e-4 first in {first.layer}" if first else "stays within 1e-4 in every layer"
    height = rows_height(min(len(found.layers), MOST_LAYERS))
    return (
        markup.heading("Drift", verdict)
        + figure([partial(plots.layers, found)], 6.4, height)
        + _table(found.rows(), 2)
    )


def _drawing(graph: Graph, nodes: Sequence[Node], mark: str) -> str:
    return draw_marked(graph, set(nodes), mark, ()).html(430)


def _diff(found: Diff) -> str:
    if not found:
        return markup.heading("Diff", found.summary)
    return markup.columns(
        markup.heading("Before", f"{len(found.removed):,} removed")
        + _drawing(found.before, found.removed, "removed"),
        markup.heading("After", f"{len(found.added):,} added")
        + _drawing(found.after, found.added, "added"),
    ) + coloured(found.lines())


def _matches(found: Matches) -> str:
    rows = [("", "rule", "nodes", "layer", "line")]
    for index, match in enumerate(found[:_MOST_ROWS]):
        rule = match.rule + f", as {match.form}" * bool(match.form)
        nodes = markup.clip(", ".join(node.op for node in match.nodes), 70)
        rows.append((str(index), rule, nodes, match.node.scope, str(match.source)))
    return markup.heading(count(len(found), "match")) + _table(rows, 5, len(found)) * bool(found)


def _superoptimization(found: Superoptimization) -> str:
    return (
        markup.heading("Search", found.summary.replace("->", "→"))
        + figure([partial(plots.search, found), partial(plots.search_path, found)], 8.6, 2.8)
        + _table(found.rows(), 2) * bool(found.steps)
    )


VIEWS: Mapping[type[Any], Callable[[Any], str]] = {
    Values: _values,
    FirstNan: _first_nan,
    Drift: _drift,
    Diff: _diff,
    Matches: _matches,
    Superoptimization: _superoptimization,
}

"""Finding the nodes of a graph by the words that describe them."""

import weakref

from graphlab.graph.printing import describe_params
from graphlab.graph.source import functions
from graphlab.views.drawing.outline import Part, is_structure

_described: weakref.WeakKeyDictionary[Part, tuple[str, set[str]]] = weakref.WeakKeyDictionary()


def find(root: Part, query: str) -> list[Part]:
    """The nodes that hold every word of `query`, in order.

    A word may be any part of a node's op, scope, type or source line, or the whole name of a
    function that made it, such as `gelu`. A fused op that matches stands for the nodes inside it.
    """
    words, found, pending = query.lower().split(), [], [root]
    while words and pending:
        part = pending.pop()
        if matches := part.node is not None and _matches(part, words):
            found.append(part)
        if not matches or is_structure(part):
            pending += reversed(part.children)
    return found


def _matches(part: Part, words: list[str]) -> bool:
    node = part.node
    assert node
    if part not in _described:
        kind = describe_params(node) if node.fused and not is_structure(part) else ""
        text = (
            f"{node.op} {part.label} {kind} {part.scope} {node.scope} {node.outputs} {node.source}"
        )
        # A loop or a kernel has the traceback of just one of its nodes.
        names = () if is_structure(part) else functions(node.source_info.traceback)
        _described[part] = text.lower(), {name.lower() for name in names}
    text, callers = _described[part]
    return all(word in text or word in callers for word in words)

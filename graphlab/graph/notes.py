"""What a pass did and declined to do. Notes travel on the graph that it returns."""

import dataclasses

from graphlab.graph.node import Node
from graphlab.graph.source import Source


@dataclasses.dataclass(frozen=True, eq=False)
class Note:
    """Something that `rule` has to say about `node`.

    A rule with alternative `forms` also names the `site`, which `Pipeline.choosing` takes.
    """

    rule: str
    node: Node
    _: dataclasses.KW_ONLY
    site: str = ""
    forms: tuple[str, ...] = ()

    @property
    def source(self) -> Source:
        return self.node.source


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hit(Note):
    """One rewrite: the nodes `before` became the nodes `after`."""

    before: tuple[Node, ...] = ()
    after: tuple[Node, ...] = ()
    form: str = ""

    def __repr__(self) -> str:
        return f"{self.rule} fired at {self.source}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Declined(Note):
    """A match that was left alone, and why.

    `region` has the nodes of a kernel that was not made, and `matched` those of a pattern.
    """

    reason: str
    region: tuple[Node, ...] = ()
    matched: tuple[Node, ...] = ()

    def __repr__(self) -> str:
        return f"{self.rule} declined at {self.source}: {self.reason}"

"""How records show themselves. The views supply both hooks, and load only when one is called."""

from typing import Any

from graphlab.graph.hooks import Hook

mimebundle = Hook()
"""A record as a notebook shows it."""

save_report = Hook()
"""Writes a run to a path, as HTML."""


class Displayed:
    """A record that a notebook shows as HTML."""

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        return mimebundle(self)

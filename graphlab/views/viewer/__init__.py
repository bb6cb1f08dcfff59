"""A graph to pan, zoom, open and search. Python lays it out, and the browser only shows it."""

from graphlab.views.viewer.navigator import Navigator
from graphlab.views.viewer.widget import Viewer

__all__ = ["Navigator", "Viewer"]

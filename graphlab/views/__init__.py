"""Plots, drawings, reports and the explorer. They show records, and compute nothing themselves."""

from graphlab.views import plots
from graphlab.views.drawing import Drawing, draw
from graphlab.views.explorer import Explorer, explore
from graphlab.views.explorer.spelling import unnamed
from graphlab.views.report import save_report

__all__ = ["Drawing", "Explorer", "draw", "explore", "plots", "save_report", "unnamed"]

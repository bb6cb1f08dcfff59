"""Plots of runs and measurements. Each takes a matplotlib `ax`, or makes one, and returns it.

>>> run = graphlab.O1.run(jax.make_jaxpr(lambda x: jnp.sin(x * 1))(jnp.ones(3)))
>>> from matplotlib.figure import Figure
>>> left, right = Figure().subplots(1, 2)
>>> nodes(run, left).get_ylabel(), hits(run, right).get_xlabel()
('nodes', 'iteration')
"""

from graphlab.views.plots.findings import layers, search, search_path
from graphlab.views.plots.runs import hits, nodes, pass_time
from graphlab.views.plots.studies import metric, precisions, profile, speedups, trials
from graphlab.views.plots.timings import compile_time, drift, latency, peak_memory, samples

__all__ = [
    "compile_time",
    "drift",
    "hits",
    "latency",
    "layers",
    "metric",
    "nodes",
    "pass_time",
    "peak_memory",
    "precisions",
    "profile",
    "samples",
    "search",
    "search_path",
    "speedups",
    "trials",
]

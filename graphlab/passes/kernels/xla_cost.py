from typing import NamedTuple
class Cost(NamedTuple):
    seconds: float
    scratch_bytes: float
def xla_cost(graph, machine):
    return Cost(1e3 if graph.size > 1 or any(v.size>1e4 for v in graph.inputs) else 0, 1e10)

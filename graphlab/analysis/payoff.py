"""Whether a form for XLA can pay, by the cost model and the facts of the target's CPU."""

from graphlab.analysis.cost import work_seconds
from graphlab.analysis.sizes import with_expected_sizes
from graphlab.graph import Node, current_target
from graphlab.targets import Machine, current_machine

TYPICAL_CPU = Machine("", "", frozenset({"avx2"}), cores=2)
"""Stands for a CPU that is not this process's own, or that is not known."""

_STEP_SECONDS = 4e-6
"""What an op must take in XLA to repay each kernel that a form puts in its place."""


def target_cpu() -> Machine:
    """The CPU to choose forms for. A program that leaves the process is not shaped by this one."""
    target = current_target()
    return (None if target.exported or target.sharded else current_machine()) or TYPICAL_CPU


def is_worth_a_form(node: Node, *, steps: int = 1) -> bool:
    """Whether XLA spends enough time on a node to gain from a form that runs as `steps` kernels.

    >>> def sort(n):
    ...     return Graph.from_jaxpr(jax.make_jaxpr(lax.sort)(jnp.ones(n))).nodes[0]
    >>> is_worth_a_form(sort(8)), is_worth_a_form(sort(8000))
    (False, True)
    """
    return work_seconds(with_expected_sizes(node), target_cpu()) >= steps * _STEP_SECONDS


def fits_cache(nbytes: int) -> bool:
    """Whether an operand stays in the cores' own caches from one use to the next."""
    return nbytes <= 2 * target_cpu().l2_bytes

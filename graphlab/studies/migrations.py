"""The passes and rules of earlier versions, as saved files name them, and what became of each."""

from collections.abc import Iterable, Mapping

RENAMED: Mapping[str, str] = {
    "roll_if_harmless": "roll_long_loops",
    "cpu_last": "loop_as_kernel",
    "cpu_small": "cpu_vectorize",
    "cpu_kernels": "cpu_arithmetic",
    "cpu_thin_products": "thin_product",
}

RETIRED = frozenset(
    """carry_transposed cheap_atan2 cheap_erfc cheap_sine few_row_product fixed_update fuse_steps
    fused_roll join_loop_weights mixed_sum partial_sort regroup running_total store_gates
    stored_search transposed_conv wide_triangular_solve widened_product""".split()
)
"""Their work is gone, so a file that runs, drops or chooses for one loads without it."""

SPLIT_OFF: Mapping[str, str] = {
    "linear_relu": "linear_activation",
    "conv_relu": "conv_activation",
    "conv_bn_relu": "conv_bn_activation",
}
"""Rules of version 0.1.0, each with the rule that has taken over some of its matches."""

_PASS_OF_RULE = {"loop_as_kernel": "compile_kernels", "thin_product": "cpu_arithmetic"}


def current_names(names: Iterable[str]) -> tuple[str, ...]:
    """The names that stand for these today.

    >>> current_names(["roll_if_harmless", "regroup", "cse"])
    ('roll_long_loops', 'cse')
    """
    return tuple(dict.fromkeys(RENAMED.get(name, name) for name in names if name not in RETIRED))


def current_pass(name: str) -> str | None:
    """The pass that does the work of the pass `name` today, if any does."""
    return next((_PASS_OF_RULE.get(new, new) for new in current_names([name])), None)


def current_choices(choices: Mapping[str, str]) -> dict[str, str]:
    """The choices of forms under today's names, less those for rules that are gone."""
    sites = ((site.partition("("), form) for site, form in choices.items())
    return {
        new + bracket + rest: form
        for (rule, bracket, rest), form in sites
        for new in current_names([rule])
    }

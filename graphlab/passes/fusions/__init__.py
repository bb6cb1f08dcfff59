"""The fusion catalogue. Small ops come first, since the larger ones are made of them."""

from collections.abc import Iterable

from graphlab.graph import Node
from graphlab.passes.fusions import activations, attention, convolution, norms, powers
from graphlab.passes.fusions.linear import linear_activation, linear_relu, matmul_add
from graphlab.passes.fusions.quantised import matmul_integer_to_float
from graphlab.passes.fusions.scales import matmul_scale
from graphlab.passes.layouts import transpose
from graphlab.passes.tidying import normalise
from graphlab.pipeline import Pipeline, pipeline, stages
from graphlab.rewriting import Rule, rewrite


def _is_users_body(node: Node) -> bool:
    """One of JAX's own functions, such as `relu`, is matched as a whole, and so only once."""
    return not node.fused and node.jax_function is None


def _family(name: str, rules: Iterable[Rule]) -> Pipeline:
    """`rules` to a fixed point. Those that only gather nodes leave nothing to tidy."""
    sweep = rewrite(rules, name=name, enter=_is_users_body)
    gathers = all(rule.kind for rule in sweep.rules)
    return pipeline([sweep] if gathers else [sweep, normalise], name=name)


fuse = stages(
    [
        normalise,
        _family("fuse_powers", powers.RULES),
        _family("fuse_formulas", (*activations.RULES, *norms.RULES)),
        _family("fuse_integers", [matmul_integer_to_float]),
        *attention.PREPARE,
        _family("fuse_attention", attention.RULES),
        _family("fuse_convolutions", convolution.RULES),
        _family("fuse_scales", [matmul_scale]),
        _family("fuse_linear", [matmul_add, linear_relu, linear_activation]),
        transpose,
    ],
    name="fuse",
)
"""Recognise activations, norms, attention and layers, and make each one op."""

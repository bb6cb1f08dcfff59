import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import Decline, passes, rewrite, rule
from graphlab.rewriting import (
    AnyOf,
    Constant,
    Custom,
    Maybe,
    Op,
    Param,
    Scalar,
    alternatives,
    fused,
    with_derivative_of,
)
from tests.support import check, graph_of, normal, ops_of, run_on

X = normal(4, 4)
POSITIVE = jnp.abs(X) + 0.5


@rule(lambda x: jnp.log(1 + x))
def use_log1p(x):
    return jnp.log1p(x)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.log(1 + x),
        lambda x: jnp.log(x + jnp.ones_like(x)),
        lambda x: jnp.log(jax.jit(lambda y: y + 1)(x).astype(x.dtype)),
        lambda x: jnp.log(x[0] + np.ones((3, 4), x.dtype)),
        lambda x: jnp.log((1 + x[0])[:, None]),
        lambda x: lax.map(lambda row: jnp.log(1 + row), x),
    ],
)
def test_a_function_pattern_holds_for_any_spelling_and_dtype(fn, dtype):
    tolerance = 1e-5 if dtype == jnp.float32 else 2e-2
    run = check(rewrite([use_log1p]), fn, POSITIVE.astype(dtype), tolerance=tolerance)
    assert run.hits == {"use_log1p": 1}
    assert "log" not in ops_of(run.graph)


@pytest.mark.parametrize("constant", [2.0, 1.0000001, np.float32([1, 1, 1, 2])])
def test_another_constant_is_left_alone(constant):
    jaxpr = jax.make_jaxpr(lambda x: jax.jit(jnp.log)(constant + x))(X)
    assert graphlab.pipeline([rewrite([use_log1p])])(jaxpr) is jaxpr


def test_literals_match_to_the_rounding_of_their_dtype():
    scaled = rule(Op("mul", "x", np.sqrt(0.5).item()))(lambda x: x / 2**0.5)
    assert run_on(rewrite([scaled]), lambda x: x * 0.70710678, X).hits
    assert run_on(rewrite([scaled]), lambda x: x * 0.707, X.astype(jnp.bfloat16)).hits
    assert not run_on(rewrite([scaled]), lambda x: x * 0.7071, X).hits


def test_constant_arithmetic_in_a_pattern_matches_folded_or_not():
    halve = rule(lambda x: x / jnp.sqrt(2.0))(lambda x: x * 0.5**0.5)
    for before in ([], [graphlab.O1]):
        run = check([*before, rewrite([halve])], lambda x: x / jnp.sqrt(2.0), X)
        assert run.hits["<lambda>"] == 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: jnp.sin(x) * jnp.cos(x) * 2,
        lambda x, y: jnp.cos(x) * (2 * jnp.sin(x)),
        lambda x, y: (y * jnp.cos(x)) * 2 * jnp.sin(x),
        lambda x, y: y * (2 * jnp.cos(x) * jnp.sin(x)),
        lambda x, y: (y[0][:, None] * jnp.cos(x)) * (jnp.sin(x) * 2),
    ],
)
def test_products_match_in_any_order_and_bracketing(fn):
    double = rule(lambda x: 2 * jnp.sin(x) * jnp.cos(x), name="double")(lambda x: jnp.sin(2 * x))
    run = check(rewrite([double]), fn, X, POSITIVE)
    assert run.hits == {"double": 1}
    assert "cos" not in ops_of(run.graph)


def test_a_repeated_name_must_line_up_the_same_way():
    silu = rule(lambda x: x * lax.logistic(x))(lambda x: x * jnp.exp(jax.nn.log_sigmoid(x)))
    assert check(rewrite([silu]), lambda v: v[:, None] * lax.logistic(v)[:, None], X[0]).hits
    assert not run_on(rewrite([silu]), lambda v: v[:, None] * lax.logistic(v)[None], X[0]).hits
    assert not run_on(rewrite([silu]), lambda x, y: x * lax.logistic(y), X, X).hits


def test_example_shapes_generalise_but_parameters_must_agree():
    @rule(lambda a, b, v: a @ b @ v, shapes=[(2, 3), (3, 4), (4,)])
    def right_first(a, b, v):
        return a @ (b @ v)

    assert check(rewrite([right_first]), lambda a, v: a @ a @ v, X, X[0]).hits
    other = lambda a, v: jnp.einsum("ij,kj->ik", a, a) @ v  # noqa: E731
    assert not run_on(rewrite([right_first]), other, X, X[0]).hits


@pytest.mark.parametrize("precision", ["highest", "F32_F32_F32"])
def test_products_keep_the_precision_that_the_program_asked_for(precision):
    swap = rule(lambda a, b: (a @ b).T, shapes=[(2, 3), (3, 4)])(lambda a, b: b.T @ a.T)
    graph = graph_of(lambda a: jnp.matmul(a, a, precision=precision).T, X)
    product = rewrite([swap])(graph).nodes[-1]
    assert product.params["precision"] == graph.nodes[0].params["precision"]


def test_a_pattern_that_needs_shapes_says_so():
    product = rule(lambda a, b: a @ b)(lambda a, b: a)
    with pytest.raises(graphlab.PassError, match="example shapes"):
        run_on(rewrite([product]), jnp.sin, X)


@pytest.mark.parametrize("axis", [0, 2, (0, 1)])
def test_a_pattern_binds_an_axis(axis):
    @rule(lambda x, *, axis=0: -jnp.sum(jnp.sin(x), axis), shapes=[(2, 3)])
    def inwards(x, axis):
        return jnp.sum(jnp.sin(-x), axis)

    assert check(rewrite([inwards]), lambda x: -jnp.sin(x).sum(axis), normal(3, 3, 3)).hits


def test_kept_dimensions_matter():
    centre = graphlab.fusion("centre", lambda x: x - x.mean(-1, keepdims=True), shapes=[(2, 3)])
    total = Op("reduce_sum", "x", keepdims=True)
    structural = graphlab.fusion("centre", Op("sub", "x", Op("div", total, Scalar("n"))))
    for fusion in (centre, structural):
        assert check(rewrite([fusion]), lambda x: x - x.mean(1)[:, None], X).hits
        assert not run_on(rewrite([fusion]), lambda x: x - x.mean(1), X).hits
    assert not run_on(rewrite([centre]), lambda x: x - x.sum(1, keepdims=True) / 3, X).hits


def test_several_outputs():
    @rule(lambda x: (jnp.sinh(x), jnp.cosh(x)))
    def share_exp(x):
        e = jnp.exp(x)
        return (e - 1 / e) / 2, (e + 1 / e) / 2

    run = check(rewrite([share_exp]), lambda x: jnp.tanh(jnp.cosh(x)) + jnp.sinh(x), X)
    assert run.hits == {"share_exp": 1}
    assert not run_on(rewrite([share_exp]), lambda x: jnp.cosh(2 * x) + jnp.sinh(x), X).hits


def test_a_custom_derivative_is_part_of_the_pattern():
    twice = rule(lambda x: jax.nn.relu(jax.nn.relu(x)))(lambda x: jax.nn.relu(x))
    assert check(rewrite([twice]), lambda x: jax.nn.relu(jax.nn.relu(x)), X).hits
    lookalike = jax.custom_jvp(jax.nn.relu.fun)
    lookalike.defjvps(lambda g, y, x: g)
    assert not run_on(rewrite([twice]), lambda x: lookalike(lookalike(x)), X).hits
    named = graphlab.fusion("rectified", Custom("relu", "x"))
    assert run_on(rewrite([named]), lambda x: jax.nn.relu(lookalike(x)), X).hits == {"rectified": 1}


def test_structural_patterns():
    scaled = Maybe("mul", Op(lax.reduce_sum_p, "x", axes=Param("axes")), Constant("c"))

    @rule(AnyOf(Op("neg", scaled), Op("sub", 0, scaled)))
    def negate_first(x, axes, c):
        return jnp.sum(-x, axes) * (1 if c is None else c)

    for fn in (lambda x: -x.sum(0), lambda x: 0 - np.arange(4.0) * x.sum(1)):
        assert check(rewrite([negate_first]), fn, X).hits == {"negate_first": 1}
    assert not run_on(rewrite([negate_first]), lambda x: -(x.sum(1) * x[0]), X).hits


def test_a_chain_fuses_under_a_new_name():
    chain = graphlab.fusion("dense_tanh", ["dot_general", "add", "tanh"])
    run = check(rewrite([chain]), lambda x, b: jnp.tanh(b + x @ x), X, X[0])
    assert run.graph.nodes[-1].op == "dense_tanh"
    assert run.jaxpr.eqns[-1].params["name"] == "graphlab.dense_tanh"
    assert not graphlab.Graph.from_jaxpr(run.jaxpr).nodes[-1].fused


def test_fusing_and_unfusing_keep_each_scope():
    model = jax.named_scope("block")(lambda x: jax.named_scope("act")(jnp.exp)(jnp.sin(x)))
    graph = rewrite([graphlab.fusion("both", ["sin", "exp"])])(graph_of(model, X))
    assert [node.scope for node in graph.nodes] == ["block"]
    assert [node.scope for node in passes.unfuse(graph).nodes] == ["block", "block/act"]


def test_a_replacement_can_make_a_fused_op():
    @rule(lambda x: jnp.exp(x) - 1)
    def expm1(x):
        return fused("small_exp", jnp.expm1, x, accurate=True)

    (node,) = check(rewrite([expm1]), lambda x: jnp.exp(x) - 1, X).graph.nodes
    assert (node.op, node.params, node.fused) == ("small_exp", {"accurate": True}, True)


def test_the_longest_match_wins_and_none_overlap():
    short = graphlab.fusion("short", ["tanh", "sin"])
    long = graphlab.fusion("long", ["exp", "cos", "tanh"])
    run = check(rewrite([short, long]), lambda x: jnp.sin(jnp.tanh(jnp.cos(jnp.exp(x)))), X)
    assert run.hits == {"long": 1}


def test_a_shared_inner_value_is_declined_with_its_reader():
    def model(x):
        product = x @ x
        return jnp.exp(product), jnp.tanh(product)

    run = run_on(rewrite([graphlab.fusion("f", ["dot_general", "exp"])]), model, X)
    (declined,) = run.declined
    line = model.__code__.co_firstlineno + 2
    assert declined.reason == f"the product is also read by `tanh` at test_rules.py:{line}"


def test_a_guard_sees_types_and_constants_and_gives_reasons():
    def guard(x, c):
        if x.dtype != jnp.float32:
            return Decline("float32 only")
        return c.constant is not None and (c.constant > 0).all()

    positive = rule(lambda x, c: jnp.abs(x * c), where=guard)(lambda x, c: jnp.abs(x) * c)
    weights = np.float32([1, 2, 3, 4])
    assert check(rewrite([positive]), lambda x: jnp.abs(weights * x), X).hits
    assert not run_on(rewrite([positive]), lambda x: jnp.abs(x * -weights), X).hits
    run = run_on(rewrite([positive]), lambda x: jnp.abs(x * 2), X.astype(jnp.float16))
    assert [d.reason for d in run.declined] == ["float32 only"]


@pytest.mark.parametrize("wrong", [lambda x: x[0], lambda x: x.astype(jnp.float16), lambda x: None])
def test_a_replacement_of_the_wrong_type_is_refused(wrong):
    with pytest.raises(graphlab.PassError, match=r"Rule `bad` failed on `sin` at test_rules\.py"):
        run_on(rewrite([rule(lambda x: jnp.sin(x), name="bad")(wrong)]), lambda x: jnp.sin(x), X)


def test_an_unbound_name_fails_at_definition():
    with pytest.raises(TypeError, match=r"asks for \['y'\]"):
        rule(lambda x: -x)(lambda y: y)


def test_rules_that_undo_each_other_are_named():
    there = rule(lambda x: x + x, name="there")(lambda x: 2 * x)
    back = rule(lambda x: 2 * x, name="back")(lambda x: x + x)
    run = run_on([rewrite([there]), rewrite([back])], lambda x: x + x, X)
    assert (run.iterations, run.still_firing) == (10, ("there", "back"))


def test_replacements_keep_the_line_and_scope():
    def model(x):
        with jax.named_scope("layer"):
            return jnp.log(1 + x)

    looped = rule(lambda x: jnp.log(1 + x))(
        lambda x: lax.map(lambda r: jnp.where(r > -1, jnp.log1p(r), 0), x)
    )
    graph = rewrite([looped])(graph_of(model, X))
    assert {node.source.line for node in graph.walk()} == {model.__code__.co_firstlineno + 2}
    assert {node.scope for node in graph.nodes} == {"layer"}


def test_alternatives_can_be_overruled_by_rule_or_site():
    forms = {"product": lambda x: x * x * x, "power": lambda x: x**3}

    @alternatives(Op("pow", "x", 3.0), forms)
    def cube(x):
        return "product" if x.size > 4 else Decline("too small")

    model = lambda x: (x**3.0, x[0] ** 3.0)  # noqa: E731
    cubes = graphlab.pipeline([passes.normalise, rewrite([cube])])
    run = check(cubes, model, X)
    (small,) = run.declined
    assert (small.forms, run.rewrites[-1].form) == (("product", "power"), "product")
    chosen = check(cubes.choosing({"cube": "keep", small.site: "power"}), model, X)
    assert [hit.form for hit in chosen.rewrites if hit.rule == "cube"] == ["power"]
    with pytest.raises(ValueError, match="no form"):
        cubes.choosing({"cube": "quick"})


def test_only_perturbed_arguments_are_differentiated():
    power = with_derivative_of(lambda a, b: a * jnp.sqrt(b), lambda a, b: a * b**0.5)
    assert jax.grad(power)(2.0, 0.0) == 0


def newton(x):
    y = x
    for _ in range(6):
        y = y * (1.5 - 0.5 * x * y * y)
    return y


@pytest.mark.parametrize("tidied", [False, True])
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (lambda x: jnp.sum(x * x, -1, keepdims=True), lambda x: (x**2).sum(-1)[:, None]),
        (lambda x: jnp.sort(x, 0)[0], lambda x: x.min(0)),
        (lambda x: jnp.diag(x[0]) @ x, lambda x: x[0][:, None] * x),
        (lambda x: jnp.var(x), lambda x: jnp.mean((x - x.mean()) ** 2)),
        (lambda x: jnp.linalg.inv(x) @ x[0], lambda x: jnp.linalg.solve(x, x[0])),
        (lambda x: newton(jnp.tanh(x * x)), lambda x: newton(jnp.tanh(x**2))),
    ],
)
def test_an_ordinary_function_matches_itself(pattern, replacement, tidied):
    own = rewrite([rule(pattern, shapes=[(3, 3)], name="own")(replacement)])
    once = graphlab.stages([graphlab.O1, own] if tidied else [own])
    assert check(once, pattern, POSITIVE + jnp.eye(4), grad=False, tolerance=1e-4).hits["own"] == 1


def test_a_custom_function_mapped_over_other_axes_is_another_function():
    @rule(lambda a, b: jnp.logaddexp(a, b))
    def stacked(a, b):
        return jax.nn.logsumexp(jnp.stack([a, b]), 0)

    assert check(rewrite([stacked]), jax.vmap(jnp.logaddexp), X, POSITIVE).hits
    assert not run_on(rewrite([stacked]), jax.vmap(jnp.logaddexp, (0, 1)), X, POSITIVE).hits
    assert not run_on(rewrite([stacked]), jax.vmap(jnp.logaddexp), X, X[0]).hits


def test_a_lambda_that_gives_none_refuses():
    square = rule(lambda x, p: x**p, where=lambda p: p.scalar and p.scalar == 2)(lambda x: x * x)
    assert not run_on(rewrite([square]), lambda x, p: x**p, POSITIVE, X).hits


def test_integers_and_jaxs_own_functions_match():
    assert run_on(rewrite([use_log1p]), lambda n: jnp.log(1 + n), jnp.arange(3)).hits
    chain = graphlab.fusion("layer", ["dot_general", "relu"])
    assert check(rewrite([chain]), lambda x: jax.nn.relu(x @ x), X).hits == {"layer": 1}

"""The reference agrees with JAX, and the judge notices each kind of wrong rule."""

import dataclasses
import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun

import graphlab
from graphlab.graph import compat
from tests.generated import calling
from tests.generated.cases import Case, Program, draw_case, draw_program
from tests.generated.comparing import difference
from tests.generated.drawing import STEPS
from tests.generated.judging import Broken, check
from tests.generated.pipelines import Variant, forced_forms
from tests.support import normal


# In a long sum it is XLA that strays from float64. Other steps use the same primitives.
@pytest.mark.parametrize("step", [step for step in STEPS if step != "long_sum"])
def test_the_reference_agrees_with_jax(step):
    program = draw_program(random.Random(step), step, plain=True)
    fn = jax.jit(jaxpr_as_fun(program.jaxpr), compiler_options=compat.QUICK_CPU_COMPILATION)
    with jax.enable_x64(program.x64), np.errstate(all="ignore"):
        got = fn(*program.args), []
        no_excuse = functools.partial(pytest.fail, "The reference differs from JAX.")
        assert not difference(program.jaxpr, program.dtype, program.args, got, no_excuse)


def planted(item, name, fault):
    """`item`, a pipeline or a pass, with `fault` applied to each rule of that name."""
    if isinstance(item, graphlab.Pipeline):
        inner = tuple(planted(each, name, fault) for each in item.passes)
        return dataclasses.replace(item, passes=inner)
    if all(rule.name != name for rule in getattr(item, "rules", ())):
        return item
    rules = tuple(fault(rule) if rule.name == name else rule for rule in item.rules)
    return dataclasses.replace(item, rules=rules)


def spoiling(change):
    """The fault of passing a rule's floats through `change`."""

    def spoiled(form):
        def replacement(**arguments):
            return jax.tree.map(lambda y: change(y) if is_float(y) else y, form(**arguments))

        return functools.wraps(form)(replacement)

    def is_float(y):
        return isinstance(y, jax.Array) and jnp.issubdtype(y.dtype, jnp.floating)

    return lambda rule: dataclasses.replace(
        rule, forms={name: spoiled(form) for name, form in rule.forms.items()}
    )


def with_guard(change):
    """The fault of passing what a rule's guard says through `change`."""

    def fault(rule):
        guard = functools.wraps(rule.where)(lambda **given: change(rule.where(**given)))
        return dataclasses.replace(rule, where=guard)

    return fault


def never_declining(verdict):
    has_reason = isinstance(verdict, graphlab.Decline) and verdict != graphlab.rewriting.NO_MATCH
    return None if has_reason else verdict


def one_step_more(verdict):
    return {**verdict, "length": verdict["length"] + 1} if isinstance(verdict, dict) else verdict


@pytest.mark.parametrize(
    ("step", "name", "fault"),
    [
        ("casts", "cast_elimination", with_guard(never_declining)),
        ("while_loop", "counted_while", with_guard(one_step_more)),
        ("dense", "matmul_scale", spoiling(lambda y: y * 1.0001)),
        ("power", "reciprocal", spoiling(lambda y: jnp.where(jnp.isnan(y), 0, y))),
    ],
    ids=["lossy casts", "off by one", "a small error", "a hidden NaN"],
)
def test_a_planted_fault_is_caught(step, name, fault):
    variant = functools.partial(forced_forms, level=planted(graphlab.O3, name, fault))
    with pytest.raises(Broken, match=f"^results: [^:]*{name}"):
        for seed in range(60):
            case = draw_case(random.Random(seed), step, variant)
            with jax.enable_x64(case.program.x64):
                fires = name in case.variant.pipeline.run(case.program.jaxpr).hits
            if fires:
                check(case)


def rewriting(before, after, *, exact=False, **use):
    """The case in which a pass turns the function `before` into `after`."""
    x = np.asarray(normal(8, 64))

    def wrong(graph):
        return graphlab.Graph.from_jaxpr(jax.make_jaxpr(after)(*graph.to_jaxpr().in_avals))

    program = Program(jax.make_jaxpr(before)(x), [x], x.dtype, "by hand")
    return Case(program, Variant(graphlab.stages([wrong]), "wrong", exact), **use)


def one_pass_variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def stored(x):
    return lax.cond(x.ravel()[0] > 0, jnp.flip, jnp.flip, jnp.flip(x * 2)) + 1


@pytest.mark.parametrize(
    ("before", "after", "use", "message"),
    [
        (lambda x: x.var(-1), one_pass_variance, {}, "results: wrong: on an offset"),
        (jnp.expm1, lambda x: jnp.exp(x) - 1, {}, "results"),
        (
            lambda x: jnp.arccos(jnp.cos(x / 64)),
            lambda x: jnp.arccos(jnp.cos(x / 64) * (1 + 2**-23)),
            {},
            "results: .* is nan",
        ),
        (lambda x: x * 3 * 0.7, lambda x: x * 2 * 0.7 + x * 0.7, {"exact": True}, "arithmetic"),
        (
            jnp.sin,
            lambda x: lax.stop_gradient(jnp.sin(x)),
            {"route": "jaxpr", "transformation": calling.grad},
            "results: .* derivative 0",
        ),
        (
            lambda x: jnp.dot(x, x.T, precision="highest"),
            lambda x: x @ x.T,
            {"route": "jaxpr"},
            "precision",
        ),
        (lambda x: x * 2 + 1, stored, {"route": "memory"}, "memory"),
    ],
    ids=[
        "cancels",
        "loses digits",
        "leaves a range",
        "rounds",
        "derivative",
        "precision",
        "memory",
    ],
)
def test_a_wrong_form_is_caught(before, after, use, message):
    with pytest.raises(Broken, match=f"^{message}"):
        check(rewriting(before, after, **use))


def test_a_reordered_sum_is_no_fault():
    check(rewriting(lambda x: x.sum(1), lambda x: x.reshape(8, 8, 8).sum(1)[:, ::-1].sum(1)))

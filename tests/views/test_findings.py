import jax
import jax.numpy as jnp
import pytest

import graphlab

X, NAME = jnp.array([0.5, -2.0]), "<b>$a$"
use_log1p = graphlab.rule(lambda x: jnp.log(1 + x), name=NAME)(jnp.log1p)
model = jax.named_scope(NAME)(lambda x: jnp.log(1 + x))
OWN = graphlab.zoo.Program("own", jnp.sin, (X,))

FINDINGS = {
    "from -1 to 1.5": lambda: graphlab.capture(model, X),
    "log(-1.0) = nan": lambda: graphlab.first_nan(model, X),
    "first in": lambda: graphlab.layer_drift(model, lambda x: model(x * 1.01), -X / 2),
    "1 added": lambda: graphlab.diff(model, graphlab.rewrite([use_log1p]), X),
    "1 match": lambda: graphlab.matches(use_log1p, model, X),
    "cost 2 → 1": lambda: graphlab.superoptimize([use_log1p], "nodes").search(model, X),
    "drift": lambda: graphlab.experiment(OWN, graphlab.O1, metrics={NAME: "flops"}, turn_seconds=0),
}


@pytest.mark.parametrize("expected", FINDINGS)
def test_a_finding_displays_and_names_stay_text(expected):
    html = FINDINGS[expected]()._repr_mimebundle_()["text/html"]
    assert expected in html and "&lt;b&gt;$a$" in html and NAME not in html

import random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.generated.cases import draw_case
from tests.generated.drawing import STEPS
from tests.generated.judging import check
from tests.generated.pipelines import forced_forms, forced_kernels


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=False, note_method_calls=False))
def test_any_pipeline_keeps_the_contract_on_any_program(rng):
    check(draw_case(rng))


@pytest.mark.parametrize("step", STEPS)
def test_o3_keeps_the_contract_on_each_step(step):
    check(draw_case(random.Random(step), step, lambda g: g.pick(forced_forms, forced_kernels)(g)))

import jax
import numpy as np
import pytest

import graphlab
from graphlab import zoo
from graphlab.checking.differences import drift
from graphlab.zoo.layers import Layer, initialise
from graphlab.zoo.program import Random
from graphlab.zoo.transformers import SMALL_DECODER


@pytest.mark.parametrize("name", zoo.names())
def test_o3_keeps_each_programs_results(name):
    program = zoo.load(name)
    plain = jax.jit(program.fn)
    expected = jax.tree.leaves(plain(*program.args))
    assert all(np.isfinite(output).all() for output in expected)
    assert drift(expected, jax.tree.leaves(graphlab.optimize(program.fn)(*program.args))) < 1e-4
    assert drift(expected, jax.tree.leaves(plain(*zoo.load(name, seed=1).args))) > 1e-2


def test_the_seed_decides_the_weights():
    first, again = (zoo.load("gru", seed=3).args for _ in range(2))
    jax.tree.map(np.testing.assert_array_equal, first, again)


def test_decoding_from_the_cache_matches_reading_the_whole_prompt():
    random = Random(0)
    prompt = random.integers(1, 5, below=64)
    net = Layer(initialise(SMALL_DECODER, random, prompt))

    @jax.jit
    def both(prompt):
        logits, cache = SMALL_DECODER(net, prompt)
        stale = jax.tree.map(lambda part: part.at[:, :, 3:].set(9.0), cache)
        return logits[:, 3:4], SMALL_DECODER(net, prompt[:, 3:4], stale, 3)[0]

    np.testing.assert_allclose(*both(prompt), atol=1e-5)


def test_a_wrong_name_lists_the_right_ones():
    with pytest.raises(ValueError, match=r"no 'resnet'.*resnet18"):
        zoo.load("resnet")
    with pytest.raises(ValueError, match="Load one of: gru"):
        zoo.load("loops")
    with pytest.raises(ValueError, match="'small' or 'large', not 'huge'"):
        zoo.load("gru", "huge")

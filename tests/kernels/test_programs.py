"""Kernels give XLA's results, however they are scheduled."""

import pytest

from tests.kernels.programs import PROGRAMS
from tests.kernels.support import agrees, needs_kernels

pytestmark = needs_kernels


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_kernel_agrees_with_xla(name):
    agrees(*PROGRAMS[name], on=("host", "tiled", "baseline"))

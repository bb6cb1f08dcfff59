"""Whether results are right. Nothing here knows which rules made them."""

import dataclasses
import functools

import numpy as np

from tests.generated.operations import wide, widened
from tests.generated.reference import evaluate
from tests.generated.rounding import Float64, Rounding, unit_roundoff

_MARGIN = 2
"""An error may be this many times the largest that the rounded samples show in its element."""
_TIMES_JIT = 4
"""Where `jax.jit` strays further than the samples, an error may be this many times its worst."""
_OUTLIER = 1000
"""An element in which `jax.jit` strays this many times as far as in most excuses no other."""
_SAMPLES_BEFORE_JIT, _SAMPLES = 8, 32


@dataclasses.dataclass
class Output:
    """One result under suspicion. `wrong` marks the elements that nothing has excused so far."""

    name: str
    got: np.ndarray
    exact: np.ndarray
    keeps_infinities: bool

    def __post_init__(self):
        dtype, self.got = self.got.dtype, widened(self.got, self.got.dtype)
        self.is_float = wide(dtype).kind in "fc"
        self.wrong = np.asarray(~self.is_alike(self.exact))
        if self.is_float:
            size = np.where(np.isfinite(self.exact), abs(self.exact), 0)
            self.noise = 2 * unit_roundoff(dtype) * size
            self.excuse_near(self.exact)

    def is_alike(self, other):
        """Where the result equals `other`, or is spoiled as it is."""
        alike = self.got == other
        if self.is_float and (self.keeps_infinities and other.dtype.kind != "c"):
            alike |= np.isnan(self.got) & np.isnan(other)
        elif self.is_float:
            alike |= ~np.isfinite(self.got) & ~np.isfinite(other) & (self.got != -other)
        return alike

    def excuse_near(self, other, times=_MARGIN):
        self.wrong &= ~(abs(self.got - other) <= times * self.noise)

    def weigh_sample(self, sample):
        """A sample shows which elements rounding can move, and how far."""
        if not self.is_float:
            self.wrong &= sample == self.exact
            return
        self.wrong &= ~self.is_alike(sample) & (np.isfinite(sample) == np.isfinite(self.exact))
        self.noise = np.fmax(self.noise, np.nan_to_num(abs(sample - self.exact), posinf=0))
        self.excuse_near(self.exact)

    def weigh_jit(self, jitted):
        """What `jax.jit` gives is right too, and so is as large an error as its own."""
        self.wrong &= ~self.is_alike(jitted)
        if self.is_float:
            # Where XLA has dropped a NaN, the program has no value to compare with.
            self.wrong &= np.isfinite(self.exact) | ~np.isfinite(jitted)
            self.excuse_near(jitted)
            strayed = np.nan_to_num(abs(jitted - self.exact) / self.noise, posinf=0)
            usual = np.quantile(np.append(strayed, 1), 0.9, method="higher")
            worst = np.max(strayed, where=strayed < _OUTLIER * max(usual, 1), initial=0)
            self.excuse_near(self.exact, _TIMES_JIT * worst)

    def describe(self, jitted):
        at = tuple(map(int, np.argwhere(self.wrong)[0]))
        noise = f" ± {self.noise[at]:.1e}" if self.is_float else ""
        return (
            f"{self.name} is {self.got[at]:.9g} at {at}, where float64 gives {self.exact[at]:.9g}"
            f"{noise} and jit {jitted[at]:.9g} ({self.wrong.sum()} of {self.wrong.size} elements)"
        )


def difference(jaxpr, dtype, args, got, run_jit, *, keeps_infinities=False):
    """How `got`, a pair of results and derivatives, is wrong for `jaxpr`, or None.

    `run_jit()` gives the same pair from `jax.jit`. Each piece of evidence can only excuse, so the
    dear ones are gathered only while some element is still in doubt.
    """
    reference = functools.partial(evaluate, jaxpr, args)
    results, derivatives = got
    names = [f"result {i}" for i in range(len(results))]
    names += [f"derivative {i}" for i in range(len(derivatives))]
    pairs = zip(names, [*results, *derivatives], reference(Float64(dtype)), strict=True)
    outputs = [Output(name, np.asarray(y), exact, keeps_infinities) for name, y, exact in pairs]
    # The contract covers the derivatives that are finite, at finite arguments.
    finite = all(np.isfinite(widened(x, x.dtype)).all() for x in args)
    for output in outputs[len(results) :]:
        output.wrong &= finite & np.isfinite(output.exact)

    jitted = None
    for sample in range(_SAMPLES):
        if not any(output.wrong.any() for output in outputs):
            return None
        for output, y in zip(outputs, reference(Rounding(dtype, sample)), strict=True):
            output.weigh_sample(y)
        if sample + 1 in (_SAMPLES_BEFORE_JIT, _SAMPLES) and any(o.wrong.any() for o in outputs):
            jitted = jitted or [widened(y, y.dtype) for part in run_jit() for y in part]
            for output, y in zip(outputs, jitted, strict=True):
                output.weigh_jit(y)
    pairs = zip(outputs, jitted or outputs, strict=True)
    return next((output.describe(y) for output, y in pairs if output.wrong.any()), None)

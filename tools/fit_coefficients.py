"""Write graphlab/kernels/functions/coefficients.py. It needs mpmath.

Each fit is the shortest whose relative error is below the tolerance of its precision.
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
TOLERANCE = {"single": 2.5e-8, "extended": 2e-11, "double": 4e-17}
TINY = mp.mpf("1e-20")
HALF_LN2 = 0.35
QUARTER_PI_SQUARED = 0.63


def of_root(f):
    return lambda z: f(mp.sqrt(z))


def scaled_erfc(u):
    t = u + mp.mpf(0.5)
    z = 2 / t - 2
    return mp.erfc(z) * mp.exp(z * z) / t


def erf_inv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def near_one_and_two(u):
    x = u + mp.mpf(1.5)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


BOTH = ("single", "double")
# What is fitted, the function, its interval, the precisions, and how many times smaller than the
# result its term is.
POLYNOMIALS = {
    "EXP": (
        "(exp(r) - 1 - r) / r^2 in r",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-HALF_LN2, HALF_LN2 + TINY),
        TOLERANCE,
        8,
    ),
    "LOG": (
        "(2 atanh(s) / s - 2) / s^2 in s^2",
        of_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2),
        (TINY, 0.0295),
        TOLERANCE,
        60,
    ),
    "SIN": (
        "(sin(r) / r - 1) / r^2 in r^2",
        of_root(lambda r: (mp.sin(r) / r - 1) / r**2),
        (TINY, QUARTER_PI_SQUARED),
        BOTH,
        8,
    ),
    "COS": (
        "(cos(r) - 1 + r^2 / 2) / r^4 in r^2",
        of_root(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4),
        (TINY, QUARTER_PI_SQUARED),
        BOTH,
        30,
    ),
    "ATAN": (
        "(atan(r) / r - 1) / r^2 in r^2",
        of_root(lambda r: (mp.atan(r) / r - 1) / r**2),
        (TINY, 1),
        BOTH,
        3,
    ),
    "ERF": ("erf(x) / x in x^2", of_root(lambda x: mp.erf(x) / x), (TINY, 1), ("double",), 1),
    "ERFC": (
        "erfc(z) exp(z^2) / t in t - 1/2, where t = 2 / (2 + z)",
        scaled_erfc,
        {"single": (-0.34, 0.5), "double": (-0.433, 0.5)},
        BOTH,
        2,
    ),
    "ERF_INV_CENTRE": (
        "erf_inv(x) / x in w - 3, where w = -log(1 - x^2)",
        lambda u: erf_inv_ratio(u + 3),
        (-3 + TINY, 3.25),
        BOTH,
        2,
    ),
    "ERF_INV_TAIL": (
        "erf_inv(x) / x in sqrt(w) - 4",
        lambda u: erf_inv_ratio((u + 4) ** 2),
        {"single": (-1.5, 0.05), "double": (-1.5, 2.05)},
        BOTH,
        2,
    ),
    "LGAMMA": (
        "lgamma(x) / ((x - 1)(x - 2)) in x - 3/2",
        near_one_and_two,
        (-0.5 + TINY, 0.5 + TINY),
        BOTH,
        2,
    ),
}
RATIONALS = {
    "TANH": ("tanh(x) / x in x^2", of_root(lambda x: mp.tanh(x) / x), (TINY, 9.1**2), (4, 4)),
    "ERF_RATIO": ("erf(x) / x in x^2", of_root(lambda x: mp.erf(x) / x), (TINY, 3.9**2), (5, 5)),
}


def nodes(low, high, count):
    return [
        (low + high) / 2 + (high - low) / 2 * mp.cospi(mp.mpf(k) / (count - 1))
        for k in range(count)
    ]


def polynomial(f, interval, tolerance):
    """Chebyshev interpolation, highest power first."""
    points = nodes(*map(mp.mpf, interval), 101)
    values = [f(x) for x in points]
    for count in range(2, 50):
        fit = mp.chebyfit(f, interval, count)
        if (
            max(abs(mp.polyval(fit, x) / y - 1) for x, y in zip(points, values, strict=True))
            < tolerance
        ):
            return fit
    raise ValueError("No polynomial is close enough.")


def rational(f, interval, degrees):
    """Lawson's reweighted least squares. Both polynomials have the constant term f(0) asks for."""
    points = [x**2 for x in nodes(*(mp.sqrt(end) for end in interval), 120)]
    values, first = [f(x) for x in points], f(TINY)
    weights, below = [mp.mpf(1)] * len(points), [1]
    for _ in range(40):
        rows, targets = [], []
        for x, y, weight in zip(points, values, weights, strict=True):
            scale = mp.sqrt(weight) / (y * mp.polyval(below, x))
            powers = [[x**k for k in range(degree, 0, -1)] for degree in degrees]
            rows.append([scale * p for p in powers[0]] + [-scale * y * p for p in powers[1]])
            targets.append(scale * (y - first))
        solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix(targets))[0])
        above, below = [*solution[: degrees[0]], first], [*solution[degrees[0] :], 1]
        errors = [
            abs(mp.polyval(above, x) / mp.polyval(below, x) / y - 1)
            for x, y in zip(points, values, strict=True)
        ]
        weights = [
            weight * error / max(errors) + TINY
            for weight, error in zip(weights, errors, strict=True)
        ]
    if max(errors) > 2 * TOLERANCE["single"]:
        raise ValueError(f"The best ratio is off by {float(max(errors))}.")
    return above, below


def text(coefficients, precision):
    numbers = [repr(float(c)) if precision != "single" else f"{float(c):.9g}" for c in coefficients]
    rows = [", ".join(numbers[at : at + 3]) for at in range(0, len(numbers), 3)]
    return "(" + ",\n        ".join(rows) + ")"


def main():
    parts = [
        '"""Polynomials, highest power first. tools/fit_coefficients.py writes this file."""'
        "\n\n# fmt: off"
    ]
    for name, (what, f, interval, precisions, slack) in POLYNOMIALS.items():
        lines = [f"# {what}.", f"{name} = {{"]
        for precision in precisions:
            span = interval[precision] if isinstance(interval, dict) else interval
            fit = polynomial(f, span, slack * TOLERANCE[precision])
            lines.append(f'    "{precision}": {text(fit, precision)},')
        parts.append("\n".join([*lines, "}"]))
    for name, (what, f, interval, degrees) in RATIONALS.items():
        above, below = (text(side, "single") for side in rational(f, interval, degrees))
        parts.append(
            f"# {what}: the numerator and the denominator.\n"
            f"{name} = (\n    {above},\n    {below},\n)"
        )
    target = Path(__file__).parents[1] / "graphlab/kernels/functions/coefficients.py"
    target.write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()

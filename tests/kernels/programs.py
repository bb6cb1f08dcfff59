"""Small programs that between them use every rule and every kind of statement, at awkward sizes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse

from tests.kernels.support import integers
from tests.support import normal

X, Y, CUBE = normal(37, 21), normal(37, 21, seed=1), normal(6, 11, 10)
MATRICES = normal(19, 5, 5)
DEFINITE = MATRICES @ MATRICES.mT + 3 * jnp.eye(5)
HOSTILE = jnp.array([0, -1, 36, 37, -38, 2**31 - 1, -(2**31), 5, 5, 1000, 17], jnp.int32)
RECURRENT = normal(29, 7), normal(9, 29, 7), normal(7, 7) / 3

PROGRAMS = {}


def program(*args):
    def register(fn):
        PROGRAMS[fn.__name__] = (fn, *args)
        return fn

    return register


@program(X, Y)
def elementwise(x, y):
    return jnp.tanh(x * y + 1) - x / (1 + y * y), x > y


@program(X[0, 0], X[1, 1])
def scalars(a, b):
    return a * b + jnp.exp(a), b


@program(X, Y)
def broadcasts(x, y):
    return jnp.exp(x[:, :1]) * jnp.sin(y[0]) + jnp.arange(21)


@program(CUBE)
def views(c):
    merged = (c + 1).reshape(66, 10).T * 2, (c * 3).reshape(4, 165) + 1, jnp.tile(c, (2, 1, 3))
    return c.transpose(2, 0, 1)[::-1, 1:9] + 1, jnp.flip(c * 2, (1, 2)), c[:, ::3, ::2], merged


@program(X, Y)
def pieces(x, y):
    joined = jnp.hstack([x * y, y[:, :2]])
    return jnp.stack([x + 1, y], 1), jnp.split(joined, [3, 22], 1), jnp.unstack(x[:3])


@program(X)
def pads(x):
    configs = [(1, 2, 0), (0, 3, 0)], [(-2, 1, 2), (3, -4, 1)], [(-40, 41, 0), (0, 0, 0)]
    return [lax.pad(x + 1, 7.0, config) for config in configs]


@program(CUBE)
def sums(c):
    return [c.sum(axes) for axes in (0, 1, 2, (0, 2), (1, 2), None)]


@program(normal(9001, 11) + 3)
def long_sums(x):
    return x.sum(), x.sum(0), x.T.sum(1), (x * x).mean(1)


@program(X)
def other_reductions(x):
    extremes = x.max(0), x.min(1), x.max(), x.argmax(0), x.argmin(1)
    return extremes, (x > 1).any(0), (x < 2).all(), (1 + x / 9).prod(1)


@program(X)
def running_totals(x):
    return x.cumsum(0), lax.cummax(x, 1, True), lax.cumlogsumexp(x, 0), jnp.cumprod(1 + x / 9, 1)


@program(normal(300, 50))
def norms(x):
    return jax.nn.softmax(x), jax.nn.standardize(x, 0)


@program(X, Y)
def products(x, y):
    return x @ y.T, x.T @ y, x @ y[0], y[:, 0] @ x, jnp.vdot(x, y)


@program(normal(50, 1100), normal(1100, 64))
def panels(a, b):
    return jax.nn.relu(a @ b + 1), a @ b[::-1], b.T @ a.T


@program(MATRICES)
def batched_products(a):
    return jnp.einsum("bij,bkj,ck->bic", a, a, a[0])


@program(normal(40, 24), normal(24, 96) / 5)
def attention(x, w):
    q, k, v = (x @ w).reshape(len(x), 3, 2, 16).transpose(1, 2, 0, 3)
    weights = jax.nn.softmax(jnp.where(jnp.tri(len(x), dtype=bool), q @ k.mT / 4, -1e9))
    return (weights @ v).swapaxes(0, 1).reshape(len(x), -1)


@program(normal(7, 33), normal(33, 3), normal(203, 7))
def gradient(w, v, x):
    return jax.grad(lambda w, v: jnp.mean((jax.nn.gelu(x @ w) @ v) ** 2), (0, 1))(w, v)


@program(X, HOSTILE)
def gathers(x, i):
    return x[i], x.at[i].get(mode="fill", fill_value=9), x[i, i], x[:, i]


@program(X, integers(-30, 30, 37))
def batched_indexing(x, i):
    def one(x, i):
        written = x.at[i].set(1), lax.dynamic_update_slice(x, x[:3] * 2, (i,))
        return x[i], lax.dynamic_slice(x, (i,), (4,)), written

    return jax.vmap(one)(x, i)


@program(X, integers(-128, 127, 9, dtype="int8"), HOSTILE.astype("uint32"))
def other_index_types(x, *indices):
    numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
    return [lax.gather(x, i[:, None], numbers, (1, 21), mode="clip") for i in indices]


@program(X, HOSTILE, Y[:11])
def scatters(x, i, new):
    at = x.at[i]
    return at.set(new), at.add(new), at.multiply(new), at.min(new), at.max(new, mode="clip")


@program(X, HOSTILE, Y)
def scattered_elements(x, i, new):
    return scatters(x[:, 0], i, new[:11, 0]), x.at[:, i].add(new[:, :11])


@program(X, HOSTILE[1:7])
def dynamic_slices(x, starts):
    windows = [(lax.dynamic_slice(x, (k, 3), (5, 9)), k) for k in starts]
    return [lax.dynamic_update_slice(x, window + 1, (2, k)) for window, k in windows]


@program(*RECURRENT)
def scan(h, xs, w):
    def step(carry, x):
        h, count = carry
        h = jnp.tanh(h @ w + x + count)
        return (h, count * 0.5 + 0.1), h.sum(-1)

    return lax.scan(step, (h, 0.0), xs, reverse=True)


@program(*RECURRENT)
def gradient_of_a_scan(*args):
    return jax.grad(lambda *xs: scan(*xs)[1].sum(), (0, 1, 2))(*args)


@program(X, Y)
def swapped_carries(a, b):
    return lax.fori_loop(0, 5, lambda i, c: (c[1], c[0] + c[1][::-1] * i), (a, b))


@program(normal(70, 21))
def updated_carry(x):
    return lax.fori_loop(1, 21, lambda i, out: out.at[:, i].set(out[:, i - 1] * 0.5 + x[:, i]), x)


@program(normal(45, 33))
def stencil(u):
    def step(_, u):
        p = jnp.pad(u, 1)
        return 0.25 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]) - u.mean()

    return lax.fori_loop(0, 4, step, u)


@program(jnp.int32(27))
def collatz(n):
    def step(state):
        n, count = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


@program(integers(1, 500, 77), integers(1, 500, 9, 13))
def batched_while(few, many):
    return jax.vmap(collatz)(few), jax.vmap(jax.vmap(collatz))(many)


@program(X)
def branches(x):
    cases = lambda x: (x, x.sum()), lambda x: (x * 2, 1.0), lambda x: (-x[::-1], x[0, 0])
    return lax.map(lambda i: lax.switch(i, cases, x), jnp.arange(-1, 4))


@program(X)
def nothing_to_do(x):
    no_steps = lax.scan(lambda c, r: (c + r, c), x[0] + 1, x[:0])
    return no_steps, x[:0].sum(0), jnp.vstack([x[:0], x]), x[:, :0] @ x.T[:0]


@program(jax.random.key(3), jnp.int32(-5))
def random(key, seed):
    keys = jax.random.split(jax.random.fold_in(key, 7), 13)
    bits = [jax.random.bits(key, (9, 3), dtype) for dtype in ("uint8", "uint16", "uint32")]
    normals = jax.vmap(lambda key: jax.random.normal(key, (5,)))(keys)
    whole = jax.random.randint(jax.random.key(seed), (20,), -5, 1000)
    return keys, bits, normals, jax.random.key_data(keys), whole


@program(DEFINITE, MATRICES)
def factorisations(a, b):
    return jnp.linalg.cholesky(a.at[3].multiply(-1)), lax.linalg.lu(b)


@program(DEFINITE[:, ::-1], MATRICES)
def solves(a, b):
    return jnp.linalg.solve(a, b), jnp.linalg.slogdet(a), jnp.linalg.inv(a[0])


@program(DEFINITE / 5, MATRICES)
def triangular_solves(a, b):
    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    options = [map(bool, (*bits, sum(bits) == 2)) for bits in np.ndindex(2, 2, 2)]
    options = [dict(zip(names, values, strict=True)) for values in options]
    return [lax.linalg.triangular_solve(a, b, **each) for each in options]


@program(HOSTILE[:, None], HOSTILE[None])
def integer_arithmetic(a, b):
    shifts = a << b, a >> b, lax.shift_right_logical(a, b)
    counts = lax.population_count(a), lax.clz(a)
    return lax.div(a, b), lax.rem(a, b), a * b, abs(a), jnp.sign(a), a**3, shifts, counts


@program(jnp.array([0.5, -1.5, 300, -300, 3e9, -3e9, np.nan, np.inf, 1.00390625, 2147483520]))
def casts(x):
    return [x.astype(t) for t in "int32 uint32 int8 uint8 bool bfloat16 complex64".split()]


@program(X.astype("bfloat16"), Y.astype("bfloat16"))
def bfloat16(x, y):
    return x * y + x, jnp.maximum(x, y), x + y - x


@program(X + 1j * Y, Y - 2j * X)
def complex_numbers(z, w):
    return z * w + z / w, abs(z), jnp.exp(z).conj(), z.sum(0), z @ w.T, z**-2, z[::2].real


WEIGHTS = np.asarray(normal(21, 300))


@program(X)
def constants(x):
    return x @ WEIGHTS + np.arange(300.0) + x[:, np.array([3, 1])].sum()


def _convolution(x, kernel, strides=(1, 1), padding="SAME", **options):
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=numbers, **options
    )


IMAGES = normal(2, 11, 9, 6)


@program(IMAGES, normal(3, 2, 6, 32))
def convolutions(x, kernel):
    return (
        _convolution(x, kernel),
        _convolution(x, kernel, (2, 3), [(-1, 2), (3, 0)], rhs_dilation=(2, 1)),
        _convolution(x, kernel[:, :, :3], feature_group_count=2),
        _convolution(x, kernel[:, :, :1, :12], feature_group_count=6),
        _convolution(x, kernel, padding=[(2, 1), (-1, 4)], lhs_dilation=(2, 3)),
        lax.conv(x, kernel.ravel()[:264].reshape(4, 11, 3, 2), (1, 1), "VALID"),
    )


@program(IMAGES, normal(3, 3, 2, 9))
def convolution_gradients(x, kernel):
    def loss(x, kernel):
        return jnp.sin(_convolution(x, kernel, (2, 2), feature_group_count=3)).sum()

    return jax.grad(loss, (0, 1))(x, kernel)


@program(IMAGES.round())
def pooling(x):
    def pool(x, size, step, start=-np.inf, combine=lax.max):
        return lax.reduce_window(x, start, combine, (1, size, size, 1), (1, step, step, 1), "SAME")

    slopes = [jax.grad(lambda x, w=w: jnp.sin(pool(x, *w)).sum())(x) for w in ((2, 2), (3, 2))]
    return pool(x, 3, 1), pool(x, 2, 2, 0.0, lax.add), slopes


SPECIAL = jnp.array([np.nan, -0.0, 0.0, np.inf, -np.nan, -np.inf, 1e-40])


@program(jnp.hstack([SPECIAL, normal(300).round(1)]), X.round().at[:7, 0].set(SPECIAL))
def sorts(long, short):
    whole = short.astype("uint8"), short.astype("int32")[::-1], short > 0
    by_keys = lax.sort(whole, 0, num_keys=2), lax.sort([x.ravel() for x in whole], num_keys=2)
    return (
        long.sort(),
        long.argsort(),
        short.argsort(0),
        short.sort(1),
        by_keys,
        lax.top_k(short, 4),
    )


@program(normal(3, 12, 70), normal(3, 12, 70, seed=1), normal(6144))
def fourier_transforms(x, y, long):
    z, fft = x + 1j * y, jnp.fft
    real = (
        fft.rfft2(x),
        fft.irfft2(z[..., :33]),
        fft.rfft(x[..., :2]),
        fft.irfft(fft.rfft(long) * 1j),
    )
    return fft.fft(z), fft.ifftn(z), fft.fft(long), real


@program(jax.random.key(1), jnp.exp(X))
def gamma(key, shapes):
    return jax.random.gamma(key, shapes), jax.random.loggamma(key, shapes[0])


@program(sparse.BCSR.fromdense(jnp.where(X > 0.5, X, 0).at[3].set(0), nse=400), Y.T)
def sparse_products(matrix, x):
    return matrix @ x, matrix @ x[:, 0]


@program(
    normal(9, 12, 4).at[2, :, 1].set(0) * jnp.logspace(-25, 25, 9)[:, None, None], normal(9, 12, 12)
)
def reflections(a, b):
    (q, r), (vectors, taus) = jnp.linalg.qr(a), jnp.linalg.qr(a, "raw")
    sides = [(left, flip) for left in (True, False) for flip in (True, False)]
    products = [
        lax.linalg.ormqr(vectors.mT, taus, b, left=left, transpose=flip) for left, flip in sides
    ]
    return q, r / abs(a).max((1, 2), keepdims=True), jnp.linalg.qr(b[:, :3], "complete"), products


@program(jnp.hstack([SPECIAL, -SPECIAL, X[0]]))
def neighbouring_floats(x):
    return lax.bitcast_convert_type(jnp.nan_to_num(lax.nextafter(x[:, None], x[None])), "int32")


@program(abs(X) + 0.1, abs(Y))
def expansions(a, x):
    return lax.igamma(a, x), lax.bessel_i0e(x), lax.betainc(a, a[::-1], jnp.tanh(x))


@program(normal(300, 70), X)
def every_width(x, unused):
    return [(x[:, :n].sum(1), x[0, :n].max(), x[1, : 2 * n : 2] + 1) for n in range(1, 36)]


@program(X, integers(-50, 50, 6000), normal(6000, 21))
def many_updates(x, i, new):
    return x.at[i].add(new), jnp.bincount(i, length=30), x[0].at[i].add(new[:, 0] ** 2)


@program(normal(3, 150, 77), normal(77, 150))
def transposes(x, y):
    stacked = lax.map(lambda row: jnp.sin(row.T).reshape(7, 11, 150), x).transpose(1, 0, 2, 3)
    return x.mT + y, jnp.exp(jnp.sin(x.mT)) * y, (x > 0).mT, x.astype("int8").T, stacked


@program(normal(3, 9, 40))
def long_rows(x):
    pads = [(1, 2, 0), (-2, 3, 0), (0, 0, 0)], [(0, 0, 0), (20, 1, 0), (0, 0, 0)]
    return (
        jnp.roll(x, 2, 1) + jnp.roll(x, -1, 0),
        lax.pad(x, 7.0, pads[0]),
        lax.pad(x * 2, 1.0, pads[1]),
        x[1, 2:7].T @ x[2, 1:6],
    )

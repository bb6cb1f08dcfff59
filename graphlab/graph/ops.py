"""What graphlab knows about JAX's primitives, by name."""

from jax import lax
from jax.extend.core import Primitive, primitives


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KNOWN: dict[str, Primitive] = {
    primitive.name: primitive
    for module in (lax, lax.linalg, primitives)
    for primitive in vars(module).values()
    if isinstance(primitive, Primitive)
}

ELEMENTWISE = _names("""
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil
    clamp clz complex conj convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp
    exp2 expm1 floor ge gt igamma igammac imag integer_pow is_finite le lgamma log log1p logistic
    lt max min mul ne neg nextafter not or population_count pow real reduce_precision rem round
    rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square
    stop_gradient sub tan tanh xor
""")
"""Each output element comes from the same position of the operands, which may have size-1 axes."""

TRANSCENDENTAL = _names("""
    acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt cos cosh digamma erf erf_inv
    erfc exp exp2 expm1 lgamma log log1p logistic pow sin sinh tan tanh
""")
"""Elementwise ops that cost more than reading their result from memory."""

CAST = "convert_element_type"
ASSOCIATIVE = _names("add add_any mul and or xor max min")
COMMUTATIVE = ASSOCIATIVE | _names("eq ne")
REDUCTIONS = _names("reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or reduce_xor")
VIEWS = _names("broadcast_in_dim reshape squeeze transpose copy")
"""Cost next to nothing when their result is computed twice."""

PRODUCTS = _names("dot_general conv_general_dilated wide_einsum")

PLAIN_CALLS = _names("jit closed_call call eval_jaxpr")

PURE = (
    ELEMENTWISE
    | REDUCTIONS
    | VIEWS
    | PLAIN_CALLS
    | _names("""
    acospi asinpi atan2pi atanpi cospi sinpi tanpi exp2m1 log2 log2p1 fma mulhi one_minus_square
    polynomial polygamma zeta regularized_incomplete_beta igamma_grad_a eq_to le_to lt_to
    bitcast_convert_type concatenate dynamic_slice dynamic_update_slice gather iota pad rev slice
    split stack unstack tile stage scatter scatter-add scatter-max scatter-min scatter-mul
    scatter-sub argmax argmin cumlogsumexp cummax cummin cumprod cumsum reduce sort top_k
    approx_top_k reduce_window reduce_window_max reduce_window_min reduce_window_sum
    select_and_gather_add select_and_scatter select_and_scatter_add conv_general_dilated
    dot_general fft cholesky cholesky_update eig eigh geqrf geqp3 hessenberg householder_product lu
    lu_pivots_to_permutation ormqr qr schur svd symmetric_product triangular_solve tridiagonal
    tridiagonal_solve random_bits random_fold_in random_gamma random_seed random_split random_wrap
    random_unwrap rng_bit_generator threefry2x32 iota_2x32_shape cond scan while remat2
    custom_jvp_call custom_vjp_call custom_vmap_call custom_linear_solve dim_as_value pvary
    wide_einsum
""")
)
"""Give the same results for the same operands, and may be merged or moved.

Anything else stays where it is: callbacks, collectives, barriers, placements and the unknown.
"""

NO_ARITHMETIC = _names("""
    optimization_barrier name device_put sharding_constraint layout_constraint reshard mesh_cast
    xla_metadata_value create_token after_all debug_callback debug_print check empty empty2 get swap
    new_ref ref free_ref freeze platform_index axis_index all_gather all_gather_invariant all_to_all
    ppermute pbroadcast psum psum_invariant pmax pmin reduce_scatter addupdate random_clone
    unvmap_any unvmap_all unvmap_max nonbatchable nondifferentiable_backward
""")
"""Not pure, but known: they move data, mark it or report on it. Any other op is opaque."""

UNFOLDABLE = _names("dim_as_value pvary while")
"""Pure, but their result depends on a symbolic size, only changes a type, or may never come."""

FUSED_PREFIX = "graphlab."
"""In a jaxpr, a fused op is a `jit` with this before its kind as its name."""

KERNEL = "kernel"
"""The kind of a fused op that graphlab compiles itself."""

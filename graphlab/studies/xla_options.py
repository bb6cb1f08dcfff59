"""Which of XLA's compile options a file may set.

Some options relax arithmetic, and others make XLA read or write files. New ones keep coming, so
the harmless ones are listed, and all the rest need the consent of whoever loads the file.
"""

from collections.abc import Collection, Mapping
from typing import Any

_HARMLESS = frozenset(
    """
    exec_time_optimization_effort memory_fitting_effort memory_fitting_level optimization_level
    xla_backend_optimization_level xla_llvm_disable_expensive_passes
    xla_cpu_copy_insertion_use_region_analysis xla_cpu_enable_concurrency_optimized_scheduler
    xla_cpu_experimental_onednn_custom_call xla_cpu_experimental_xnn_fusion_type
    xla_cpu_experimental_ynn_fusion_type xla_cpu_max_isa xla_cpu_multi_thread_eigen
    xla_cpu_parallel_codegen_split_count xla_cpu_prefer_vector_width xla_cpu_scheduler_type
    xla_cpu_use_fusion_emitters xla_cpu_use_onednn xla_cpu_use_xnnpack
    xla_gpu_autotune_level xla_gpu_enable_command_buffer xla_gpu_enable_cublaslt
    xla_gpu_enable_latency_hiding_scheduler xla_gpu_enable_triton_gemm xla_gpu_graph_min_graph_size
    """.split()
)
_HARMLESS_WHEN_OFF = frozenset(
    """
    xla_allow_excess_precision xla_cpu_enable_fast_math xla_cpu_enable_fast_min_max
    xla_gpu_enable_fast_min_max
    """.split()
)


def require_harmless(options: Mapping[str, Any], allowed: Collection[str]) -> None:
    """Raise a `ValueError` for any option that is neither known to be harmless nor `allowed`."""
    known = {*_HARMLESS, *([allowed] if isinstance(allowed, str) else allowed)}
    doubtful = {
        name: value
        for name, value in options.items()
        if name not in known and not (name in _HARMLESS_WHEN_OFF and value is False)
    }
    if doubtful:
        raise ValueError(
            f"It sets the XLA options {doubtful}, which could change results or touch files. "
            f"If you trust them, pass allow_xla_options={list(doubtful)}."
        )

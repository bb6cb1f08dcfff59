"""The most float32 operations a second that this machine does: multiply-adds on all its cores."""

import concurrent.futures
import ctypes
import functools
import time

from llvmlite import binding

from graphlab.targets import host

_CHAINS, _STEPS = 12, 2**23


def _source(lanes: int) -> str:
    """A loop of independent multiply-adds, enough to hide their latency."""
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    fma = f"@llvm.fmuladd.v{lanes}f32"
    lines = [
        f"declare {vector} {fma}({vector}, {vector}, {vector})",
        f'define void @spin(ptr %memory) "min-legal-vector-width"="{32 * lanes}" {{',
        "start:",
        *(f"%first{k} = load volatile {vector}, ptr %memory, align 4" for k in chains),
        f"%by = load volatile {vector}, ptr %memory, align 4",
        "br label %loop\nloop:\n%step = phi i64 [0, %start], [%next, %loop]",
        *(f"%x{k} = phi {vector} [%first{k}, %start], [%y{k}, %loop]" for k in chains),
        *(
            f"%y{k} = call {vector} {fma}({vector} %by, {vector} %by, {vector} %x{k})"
            for k in chains
        ),
        f"%next = add i64 %step, 1\n%more = icmp ult i64 %next, {_STEPS}",
        "br i1 %more, label %loop, label %end\nend:",
        *(f"store volatile {vector} %y{k}, ptr %memory, align 4" for k in chains),
        "ret void\n}",
    ]
    return "\n".join(lines)


@functools.cache
def peak_flops() -> float:
    """The best of twenty tries."""
    machine = host()
    assert machine, "graphlab compiles nothing for this machine"
    lanes = machine.vector_bytes // 4
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    target = binding.Target.from_default_triple().create_target_machine(machine.cpu, features)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(_source(lanes)), target)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    memories = [(ctypes.c_float * lanes)() for _ in range(machine.cores)]
    with concurrent.futures.ThreadPoolExecutor(machine.cores) as pool:

        def seconds() -> float:
            start = time.perf_counter()
            list(pool.map(spin, memories))
            return time.perf_counter() - start

        return 2 * lanes * _CHAINS * _STEPS * machine.cores / min(seconds() for _ in range(20))


if __name__ == "__main__":
    print(f"{peak_flops() / 1e9:.0f} GFLOP/s")

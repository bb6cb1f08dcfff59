"""The CPU that kernels are compiled for: its cores, vectors, caches and rates."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclasses.dataclass(frozen=True)
class Machine:
    """What the kernel compiler knows about a CPU.

    `triple`, `cpu` and `features` are LLVM's names. The rates are typical of a current server,
    not measured, so that one machine always compiles a program in the same way.
    """

    triple: str
    cpu: str
    features: frozenset[str] = dataclasses.field(repr=False)
    cores: int = 1
    l1_bytes: int = 32 * 2**10
    l2_bytes: int = 512 * 2**10
    l3_bytes: int = 16 * 2**20
    cycle_seconds: float = 1 / 3e9
    handover_seconds: float = 2e-6
    """To hand tiles to threads that are already waiting for them, and to wait for the last."""
    wake_seconds: float = 20e-6
    """To wake those threads, once in each call."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512vl" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def dot_products(self) -> frozenset[str]:
        """The narrow types of which one instruction multiplies and adds several to a lane."""
        wide = self.vector_bytes == 64
        present = {
            "bfloat16": wide and "avx512bf16" in self.features,
            "int8": ("avx512vnni" if wide else "avxvnni") in self.features,
            "int16": self.is_x86 and (not wide or "avx512bw" in self.features),
        }
        return frozenset(name for name in present if present[name])

    def seconds_per_byte(self, working_set: float) -> float:
        """What one core pays to read or write a byte that is part of so large a working set."""
        if working_set <= self.l1_bytes:
            return 0.0
        if working_set <= self.l2_bytes:
            return self.cycle_seconds / 48
        return self.cycle_seconds / (16 if working_set <= self.l3_bytes else 6)


@functools.cache
def host() -> Machine | None:
    """This machine, or None if graphlab cannot compile kernels for it."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return None
    from llvmlite import binding

    binding.initialize_native_target()
    features = frozenset(name for name, on in binding.get_host_cpu_features().items() if on)
    caches = {
        f"l{(index / 'level').read_text().strip()}_bytes": 2**10 * int(size.read_text()[:-2])
        for index in _CACHES.glob("index[0-3]")
        if (size := index / "size").exists() and (index / "type").read_text() != "Instruction\n"
    }
    cores = len(os.sched_getaffinity(0))
    return Machine(
        binding.get_process_triple(), binding.get_host_cpu_name(), features, cores, **caches
    )


_assumed: contextvars.ContextVar[Machine | None] = contextvars.ContextVar("machine")


def current_machine() -> Machine | None:
    """The machine that is being assumed, else the host."""
    return _assumed.get(host())


@contextlib.contextmanager
def assuming(machine: Machine | None) -> Iterator[None]:
    """Plan and compile kernels for `machine` in this block; with None, make no kernels.

    >>> import dataclasses
    >>> with assuming(dataclasses.replace(host(), cores=1)):
    ...     current_machine().cores
    1
    """
    token = _assumed.set(machine)
    try:
        yield
    finally:
        _assumed.reset(token)

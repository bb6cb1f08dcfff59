"""Compiling a module with LLVM, and linking it into this process."""

import ctypes
import functools
import hashlib
import itertools
import threading
from typing import Any

from llvmlite import binding

from graphlab.kernels.emitting import handler, lapack, team
from graphlab.kernels.emitting.llvm import Module
from graphlab.targets import Machine, host

_lock = threading.RLock()
_serial = itertools.count()
_libraries: dict[str, Any] = {}
"""XLA never forgets a handler, so its code stays for as long as the process."""


@functools.cache
def _target(triple: str, cpu: str, features: frozenset[str]) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # The name of a CPU implies features that a virtual machine may hide.
    known = binding.get_host_cpu_features() if triple == binding.get_process_triple() else {}
    flags = [
        *(f"-{name}" for name in sorted(known.keys() - features)),
        *(f"+{name}" for name in sorted(features)),
    ]
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, ",".join(flags), opt=2, reloc="pic", codemodel="small"
    )


def source(module: Module, machine: Machine) -> str:
    width = 8 * machine.vector_bytes
    attributes = f'nounwind "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
    return f'target triple = "{machine.triple}"\n{module.text(attributes)}'


def _compiled(text: str, machine: Machine, form: str) -> Any:
    """The scheduler has done the optimising. LLVM only moves local variables into registers."""
    with (
        _lock,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
    ):
        target = _target(machine.triple, machine.cpu, machine.features)
        module.data_layout = str(target.target_data)
        module.verify()
        with (
            binding.create_pipeline_tuning_options() as options,
            binding.create_pass_builder(target, options) as builder,
        ):
            with binding.create_new_module_pass_manager() as passes:
                passes.add_sroa_pass()
                passes.add_dead_code_elimination_pass()
                passes.add_simplify_cfg_pass()
                passes.run(module, builder)
        module.verify()  # A fault in those passes must not become machine code.
        return getattr(target, f"emit_{form}")(module)


def assembly(text: str, machine: Machine) -> str:
    return str(_compiled(text, machine, "assembly"))


@functools.cache
def _engine() -> Any:
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    return binding.create_lljit_compiler(use_jit_link=True)


def _link(text: str, machine: Machine, imports: dict[str, int], *exports: str) -> Any:
    builder = binding.JITLibraryBuilder().add_object_img(_compiled(text, machine, "object"))
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    return builder.add_current_process().link(_engine(), f"library_{next(_serial)}")


@functools.cache
def _runtime() -> dict[str, int]:
    machine, names = host(), (handler.ENTER, team.RUN_TILES)
    assert machine
    library = _libraries["runtime"] = _link(
        source(handler.runtime(machine), machine), machine, {}, *names
    )
    return {name: library[name] for name in names}


def handler_of(text: str, machine: Machine) -> tuple[str, Any]:
    """A kernel's name, which is the same in every process, and its compiled handler."""
    identity = f"{machine.cpu} {sorted(machine.features)} {text}"
    name = f"graphlab_kernel_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    with _lock:
        if name not in _libraries:
            imports = _runtime() | lapack.addresses(text)
            _libraries[name] = _link(text, machine, imports, handler.NAME)
    return name, ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(_libraries[name][handler.NAME])

"""Compiling a module with LLVM, and linking it into this process."""

import ctypes
import dataclasses
import functools
import hashlib
import itertools
import re
import threading
from typing import Any

import jax
from llvmlite import binding

from graphlab.graph import compat
from graphlab.kernels.emitting import handler, lapack, team
from graphlab.kernels.emitting.llvm import Module
from graphlab.targets import Machine, host

_PREFIX = "graphlab_kernel_"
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


def _link(image: bytes, imports: dict[str, int], *exports: str) -> Any:
    builder = binding.JITLibraryBuilder().add_object_img(image)
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    return builder.add_current_process().link(_engine(), f"library_{next(_serial)}")


@functools.cache
def _runtime() -> dict[str, int]:
    machine, names = host(), (handler.ENTER, team.RUN_TILES)
    assert machine
    image = _compiled(source(handler.runtime(machine), machine), machine, "object")
    library = _libraries["runtime"] = _link(image, {}, *names)
    return {name: library[name] for name in names}


@dataclasses.dataclass(frozen=True)
class _Object:
    """A kernel's machine code, and what it needs. Unpickling one makes it known to XLA."""

    name: str
    image: bytes
    features: frozenset[str]
    routines: frozenset[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, dataclasses.astuple(self)


_objects: dict[str, _Object] = {}


def _load(name: str, image: bytes, features: frozenset[str], routines: frozenset[str]) -> None:
    machine = host()
    if missing := features - (machine.features if machine else frozenset()):
        raise RuntimeError(
            f"This executable has a kernel for a CPU with {', '.join(sorted(missing))}. "
            "Compile it again on this machine, or ship the function with jax.export."
        )
    with _lock:
        if name not in _objects:
            imports = _runtime() | lapack.addresses(routines)
            _libraries[name] = _link(image, imports, handler.NAME)
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(entry_of(name)), platform="cpu")
            _objects[name] = _Object(name, image, features, routines)


def register(text: str, machine: Machine) -> str:
    """Compile a kernel, and give the name by which XLA calls it: the same in every process."""
    identity = f"{machine.cpu} {sorted(machine.features)} {text}"
    name = _PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:32]
    with _lock:
        if name not in _objects:
            image = _compiled(text, machine, "object")
            _load(name, image, machine.features, lapack.routines_in(text))
    return name


def entry_of(name: str) -> Any:
    """The handler of a registered kernel, as a C function."""
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(_libraries[name][handler.NAME])


def _called_by(program: str) -> list[_Object]:
    names = set(re.findall(_PREFIX + "[0-9a-f]{32}", program))
    return [_objects[name] for name in sorted(names & _objects.keys())]


compat.serialize_with_executables(_called_by)

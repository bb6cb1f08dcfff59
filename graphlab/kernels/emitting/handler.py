"""The entry through which XLA's foreign function interface calls a kernel."""

from graphlab.kernels.emitting import team
from graphlab.kernels.emitting.arena import lending_arena
from graphlab.kernels.emitting.llvm import Function, Module
from graphlab.kernels.emitting.team import Code
from graphlab.kernels.scheduling.memory import Memory
from graphlab.targets import Machine

NAME = "handler"
ENTER = "graphlab_enter"

# Offsets in the structs of xla/ffi/api/c_api.h, which only ever grow at their ends.
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS = 8, 16, 24, 56, 96  # XLA_FFI_CallFrame
FRAME_HEAD_BYTES = 40  # What comes before its operands.
_BUFFERS = 16  # From the count in XLA_FFI_Args or XLA_FFI_Rets.
_DATA = 24  # XLA_FFI_Buffer
_KIND, _METADATA, _IS_METADATA = 8, 24, 1  # XLA_FFI_Metadata_Extension
_VERSION_SIZE, _VERSION_EXTENSION, _VERSION, _TRAITS = 8, 16, 24, 32  # XLA_FFI_Metadata
_MAJOR, _MINOR = 0, 3


def _define_enter(module: Module, machine: Machine) -> None:
    """enter(frame, main, slots, workers, scratch_bytes): answer a query, or call `main`."""
    code = Code(module)
    frame, main = code.parameter("ptr"), code.parameter("ptr")
    slots, workers, scratch_bytes = (code.parameter("i64") for _ in range(3))
    extension = code.get(frame, _EXTENSION, "ptr")
    with code.when(code.value(f"icmp ne ptr {extension}, null")):
        kind = code.value(f"load i32, ptr {code.offset(extension, _KIND)}")
        with code.when(code.value(f"icmp eq i32 {kind}, {_IS_METADATA}")):
            metadata = code.get(extension, _METADATA, "ptr")
            for field, value in (
                (_VERSION_SIZE, 24),
                (_VERSION_EXTENSION, 0),
                (_VERSION, _MAJOR | _MINOR << 32),
            ):
                code.set(metadata, field, value)
            code.do(f"store i32 0, ptr {code.offset(metadata, _TRAITS)}")
            code.do(f"ret void\n{code.name('b')}:")
    free = table = code.value(f"alloca ptr, i64 {slots}")
    for side in _OPERANDS, _RESULTS:
        count, buffers = code.get(frame, side), code.get(frame, side + _BUFFERS, "ptr")
        with code.counting(0, count) as number:
            buffer = code.get(code.offset(buffers, number, "ptr"), 0, "ptr")
            code.set(code.offset(free, number, "ptr"), 0, code.get(buffer, _DATA, "ptr"), "ptr")
        free = code.offset(free, count, "ptr")
    scratch = code.offset(free, -1, "ptr")
    code.set(free, 0, frame, "ptr")
    with code.flushing_subnormals(machine), lending_arena(code, scratch, scratch_bytes):
        with code.when(code.op("icmp eq", workers, 0)):
            code.call("void", main, [("ptr", table), ("ptr", "null")])
        with code.when(code.op("icmp ne", workers, 0)):
            api, context = code.get(frame, _API, "ptr"), code.get(frame, _CONTEXT, "ptr")
            with code.team_of(workers, table, api, context) as own:
                code.call("void", main, [("ptr", table), ("ptr", own)])
    module.export(code, ENTER)


def runtime(machine: Machine) -> Module:
    """The functions that all kernels share."""
    module = Module()
    _define_enter(module, machine)
    team.define_run_tiles(module, machine)
    return module


def export(module: Module, main: str, slots: int, memory: Memory) -> None:
    """Define the handler of a kernel whose `main(table, team)` takes a table of this many slots."""
    function = Function(module, "ptr")
    counts = [("i64", count) for count in (slots, memory.workers, memory.nbytes)]
    function.call(
        "void",
        f"@{ENTER}",
        [("ptr", function.parameter("ptr")), ("ptr", main), *counts],
        external=True,
    )
    function.do("ret ptr null")
    module.export(function, NAME)

"""The threads that share a kernel's tiles: the caller, and helpers lent by XLA's pool.

Each worker has a range of tiles. It takes its own from the front, so that it meets the same data
in every group, and then others' from the back. The caller waits only for tiles that have begun,
never for a helper to start, so a busy pool cannot block it. A helper may therefore start after
the call has returned: the team is counted, and whoever leaves last frees it.
"""

import contextlib
from collections.abc import Iterator

from graphlab.kernels.emitting.llvm import Function, Module
from graphlab.targets import Machine

# Offsets in a team, and in each of the seats that follow it. Busy words have their own cache line.
_MEMBERS = 0
_CLOSED = 8
_WORKERS = 16
_TABLE = 24
_API = 32
_CONTEXT = 40
_TASK = 128
_FINISHED = 256
_FIRST_SEAT, _SEAT_BYTES = 384, 128
_RANGE, _TAKEN, _TEAM, _NUMBER = 0, 8, 16, 24
"""A range holds its end in the high 32 bits, and its next tile in the low ones."""

# Offsets in XLA_FFI_Api, from xla/ffi/api/c_api.h.
_DESTROY_ERROR, _SCHEDULE = 64, 136
_PATIENCE = 2**12
"""Turns of waiting, of some tens of nanoseconds each, before a thread gives up its core."""

RUN_TILES = "graphlab_run_tiles"


class Code(Function):
    """A function of the runtime, whose every value is an `i64` or a pointer."""

    def get(self, base: str, field: int = 0, type: str = "i64") -> str:
        return self.value(f"load atomic {type}, ptr {self.offset(base, field)} acquire, align 8")

    def set(self, base: str, field: int, value: object, type: str = "i64") -> None:
        self.do(f"store atomic {type} {value}, ptr {self.offset(base, field)} release, align 8")

    def add_to(self, base: str, field: int, amount: object) -> str:
        """Returns what the field held before."""
        return self.value(f"atomicrmw add ptr {self.offset(base, field)}, i64 {amount} acq_rel")

    def exchange(self, base: str, field: int, old: object, new: object) -> str:
        """Whether the field held `old`, in which case it now holds `new`."""
        pair = self.value(
            f"cmpxchg ptr {self.offset(base, field)}, i64 {old}, i64 {new} acq_rel acquire"
        )
        return self.value(f"extractvalue {{i64, i1}} {pair}, 1")

    def op(self, name: str, x: object, y: object) -> str:
        return self.value(f"{name} i64 {x}, {y}")

    def record(self, *pointers: str) -> str:
        """The arguments of a call to XLA: their size, no extension, and these fields."""
        memory = self.at_entry(f"alloca [{2 + len(pointers)} x i64]")
        self.set(memory, 0, 8 * (2 + len(pointers)))
        for at, pointer in enumerate(("null", *pointers), 1):
            self.set(memory, 8 * at, pointer, "ptr")
        return memory

    @contextlib.contextmanager
    def counting(self, start: object, stop: object) -> Iterator[str]:
        counter = self.at_entry("alloca i64")
        self.set(counter, 0, start)
        with self.forever() as go_on_if:
            number = self.get(counter)
            go_on_if(self.op("icmp slt", number, stop))
            self.set(counter, 0, self.op("add", number, 1))
            yield number

    def seat(self, team: str, number: object) -> str:
        return self.offset(team, self.op("add", self.op("mul", number, _SEAT_BYTES), _FIRST_SEAT))

    def has_tiles(self, word: str) -> str:
        return self.op("icmp ult", self.op("and", word, 2**32 - 1), self.op("lshr", word, 32))

    def pause(self, machine: Machine) -> None:
        hint = (
            ("@llvm.x86.sse2.pause", []) if machine.is_x86 else ("@llvm.aarch64.hint", [("i32", 1)])
        )
        self.call("void", *hint, external=True)  # type: ignore[arg-type]

    @contextlib.contextmanager
    def flushing_subnormals(self, machine: Machine) -> Iterator[None]:
        """XLA's own kernels run in this mode, and every thread must give the same bits."""
        if not machine.is_x86:
            mode = self.call("i64", "@llvm.aarch64.get.fpcr", [], external=True)
            self.call(
                "void",
                "@llvm.aarch64.set.fpcr",
                [("i64", self.op("or", mode, 2**24))],
                external=True,
            )
            yield
            self.call("void", "@llvm.aarch64.set.fpcr", [("i64", mode)])
            return
        old, new = self.at_entry("alloca i32"), self.at_entry("alloca i32")
        self.call("void", "@llvm.x86.sse.stmxcsr", [("ptr", old)], external=True)
        flushing = self.value(f"or i32 {self.value(f'load i32, ptr {old}')}, {0x8040}")
        self.do(f"store i32 {flushing}, ptr {new}")
        self.call("void", "@llvm.x86.sse.ldmxcsr", [("ptr", new)], external=True)
        yield
        self.call("void", "@llvm.x86.sse.ldmxcsr", [("ptr", old)])

    def leave(self, team: str) -> None:
        with self.when(self.op("icmp eq", self.add_to(team, _MEMBERS, -1), 1)):
            self.call("void", "@free", [("ptr", team)], external=True)

    @contextlib.contextmanager
    def team_of(self, workers: str, table: str, api: str, context: str) -> Iterator[str]:
        """A new team, for the length of a call."""
        size = self.op("add", self.op("mul", workers, _SEAT_BYTES), _FIRST_SEAT)
        team = self.call("ptr", "@calloc", [("i64", 1), ("i64", size)], external=True)
        with self.when(self.value(f"icmp eq ptr {team}, null")):
            self.call("void", "@abort", [], external=True)
        self.set(team, _MEMBERS, 1)
        self.set(team, _WORKERS, workers)
        for field, pointer in (_TABLE, table), (_API, api), (_CONTEXT, context):
            self.set(team, field, pointer, "ptr")
        yield team
        self.set(team, _CLOSED, 1)
        self.leave(team)


def _work(module: Module) -> str:
    """work(team, me): run tiles until none is left to take."""
    code = Code(module)
    team, me = code.parameter("ptr"), code.parameter("i64")
    workers, done = code.get(team, _WORKERS), code.at_entry("alloca i64")
    code.set(done, 0, 0)
    with code.counting(0, workers) as turn:
        seat = code.seat(team, code.op("urem", code.op("add", me, turn), workers))
        own = code.op("icmp eq", turn, 0)
        with code.forever() as go_on_if:
            word = code.get(seat, _RANGE)
            go_on_if(code.has_tiles(word))
            taken = code.op("add", word, code.value(f"select i1 {own}, i64 1, i64 {-(2**32)}"))
            with code.when(code.exchange(seat, _RANGE, word, taken)):
                # The task is read only now: it cannot change while one of its tiles is unfinished.
                tile = code.value(
                    f"select i1 {own}, i64 {code.op('and', word, 2**32 - 1)}, "
                    f"i64 {code.op('lshr', taken, 32)}"
                )
                arguments = [("ptr", code.get(team, _TABLE, "ptr")), ("i64", tile), ("i64", me)]
                code.call("void", code.get(team, _TASK, "ptr"), arguments)
                code.set(done, 0, code.op("add", code.get(done), 1))
    code.add_to(team, _FINISHED, code.get(done))
    return module.define(code, "work")


def _help(module: Module, work: str, machine: Machine) -> str:
    """help(seat): work whenever the seat has tiles, until the call ends or they stop coming."""
    code = Code(module)
    seat = code.parameter("ptr")
    team, idle = code.get(seat, _TEAM, "ptr"), code.at_entry("alloca i64")
    code.set(idle, 0, 0)
    with code.flushing_subnormals(machine), code.forever() as go_on_if:
        go_on_if(code.op("icmp eq", code.get(team, _CLOSED), 0))
        go_on_if(code.op("icmp slt", turns := code.get(idle), _PATIENCE))
        code.set(idle, 0, code.op("add", turns, 1))
        code.pause(machine)
        with code.when(code.has_tiles(code.get(seat, _RANGE))):
            code.call("void", work, [("ptr", team), ("i64", code.get(seat, _NUMBER))])
            code.set(idle, 0, 0)
    code.set(seat, _TAKEN, 0)
    code.leave(team)
    return module.define(code, "help")


def define_run_tiles(module: Module, machine: Machine) -> None:
    """run_tiles(team, task, count): call `task(table, tile, worker)` for each tile."""
    work, code = _work(module), Code(module)
    helper = _help(module, work, machine)
    team, task, count = code.parameter("ptr"), code.parameter("ptr"), code.parameter("i64")
    workers, api = code.get(team, _WORKERS), code.get(team, _API, "ptr")
    code.set(team, _TASK, task, "ptr")
    code.set(team, _FINISHED, 0)
    with code.counting(0, workers) as number:
        seat = code.seat(team, number)
        first, end = (
            code.op("udiv", code.op("mul", n, count), workers)
            for n in (number, code.op("add", number, 1))
        )
        code.set(seat, _RANGE, word := code.op("or", code.op("shl", end, 32), first))
        wanted = code.value(f"and i1 {code.op('icmp ne', number, 0)}, {code.has_tiles(word)}")
        with code.when(wanted), code.when(code.exchange(seat, _TAKEN, 0, 1)):
            code.set(seat, _TEAM, team, "ptr")
            code.set(seat, _NUMBER, number)
            code.add_to(team, _MEMBERS, 1)
            request = code.record(code.get(team, _CONTEXT, "ptr"), helper, seat)
            error = code.call("ptr", code.get(api, _SCHEDULE, "ptr"), [("ptr", request)])
            with code.when(code.value(f"icmp ne ptr {error}, null")):  # XLA has no pool.
                code.call(
                    "void", code.get(api, _DESTROY_ERROR, "ptr"), [("ptr", code.record(error))]
                )
                code.add_to(team, _MEMBERS, -1)
    code.call("void", work, [("ptr", team), ("i64", 0)])
    with code.counting(0, 2**62) as turns:
        with code.when(code.op("icmp eq", code.get(team, _FINISHED), count)):
            code.do(f"ret void\n{code.name('b')}:")
        code.pause(machine)
        with code.when(code.op("icmp sgt", turns, _PATIENCE)):
            code.call("i32", "@sched_yield", [], external=True)
    module.export(code, RUN_TILES)


def run_tiles(function: Function, team: str, task: str, count: int) -> None:
    function.call(
        "void", f"@{RUN_TILES}", [("ptr", team), ("ptr", task), ("i64", count)], external=True
    )

"""Saving, with an executable, what its custom calls need in another process."""

from collections.abc import Callable
from typing import Any


def serialize_with_executables(needed_by: Callable[[str], list[Any]]) -> None:
    """Have `serialize_executable` also pickle `needed_by(program)`, for a program as HLO text.

    Those objects are unpickled before XLA loads the executable.
    """
    from jax.experimental import serialize_executable

    pickler: Any = serialize_executable._JaxPjrtPickler
    identify = pickler.persistent_id

    def persistent_id(self: Any, thing: Any) -> Any:
        found = identify(self, thing)
        if not found or found[0] != "exec":
            return found
        return *found, *needed_by("".join(module.to_string() for module in thing.hlo_modules()))

    pickler.persistent_id = persistent_id

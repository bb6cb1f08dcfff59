"""Finding the user's own line in a traceback."""

import functools
import linecache
import os
import sys
import sysconfig
from typing import Any, NamedTuple

import jax

from graphlab.graph import compat

UNPLACED = compat.current_traceback()
"""Marks freshly traced replacement code, which then takes the line of what it replaces."""

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MACHINERY, _LIBRARY, _USER = range(3)


class Source(NamedTuple):
    """A line of Python. Prints as `model.py:41`, or `In[3]:41` in a notebook."""

    file: str = ""
    line: int = 0
    function: str = ""

    @property
    def code(self) -> str:
        """The text of the line, if its file or cell can still be read."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        if not self.file:
            return "an unknown line"
        shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        cell = shell and shell.compile.format_code_name(self.file)
        return f"{cell[1] if cell else os.path.basename(self.file)}:{self.line}"


@functools.cache
def _rank(file: str) -> int:
    if file.startswith(_PACKAGE):
        return _USER if file.startswith(_PACKAGE + "zoo") else _MACHINERY
    if file.startswith(JAX_FOLDER):
        return _MACHINERY
    if "site-packages" in file or "dist-packages" in file:
        return _LIBRARY
    return _MACHINERY if file.startswith((sysconfig.get_path("stdlib"), "<frozen")) else _USER


def frames(traceback: Any) -> list[Source]:
    """The libraries' frames, innermost first, up to and with the user's line that called them."""
    found: list[Source] = []
    if traceback is not None and traceback is not UNPLACED:
        for code, instruction in zip(*traceback.raw_frames(), strict=True):
            if (rank := _rank(code.co_filename)) > _MACHINERY:
                line = compat.line_number(code, instruction)
                found.append(Source(code.co_filename, line, code.co_name))
                if rank == _USER:
                    return found
    return found[:1]


def functions(traceback: Any) -> set[str]:
    """The names of the functions that were running, JAX's too, up to and with the user's."""
    names: set[str] = set()
    if traceback is not None and traceback is not UNPLACED:
        for code in traceback.raw_frames()[0]:
            names.add(code.co_name)
            if _rank(code.co_filename) == _USER:
                break
    return names


def called_from(traceback: Any, caller: Any) -> Any:
    """The traceback for an equation in a body, which may know nothing of the body's `caller`."""
    rank = locate(traceback)[0]
    if rank == _MACHINERY:
        return caller
    return traceback + caller if rank == _LIBRARY and locate(caller)[0] == _USER else traceback


def locate(traceback: Any) -> tuple[int, Source]:
    """The innermost frame in the user's code, else in a library's, with how good a find it is."""
    if traceback is None or traceback is UNPLACED:
        return _MACHINERY, Source()
    best, found = _MACHINERY, None
    for code, instruction in zip(*traceback.raw_frames(), strict=True):
        rank = _rank(code.co_filename)
        if rank > best:
            best, found = rank, (code, instruction)
            if rank == _USER:
                break
    if found is None:
        return _MACHINERY, Source()
    return best, Source(found[0].co_filename, compat.line_number(*found), found[0].co_name)

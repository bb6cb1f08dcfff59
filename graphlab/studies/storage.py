"""Versioned JSON files: written atomically, and checked field by field when they are read."""

import contextlib
import dataclasses
import json
import math
import os
import reprlib
import sys
import tempfile
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

File = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file. The record of its latest `version` can hold every earlier one.

    `from_first` brings the record of a file of version 1 up to date.
    """

    name: str
    record: type
    version: int
    from_first: Callable[[Any], Any] = lambda record: record


@contextlib.contextmanager
def locked(path: File) -> Iterator[None]:
    """Keep other writers out, of any thread or process. The lock ends with its holder."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":  # It has no `flock`.
        yield
        return
    import fcntl

    lock = target.with_name(f".{target.name}.lock")
    while True:
        with lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # Else the last holder has removed this one.
                try:
                    yield
                    return
                finally:
                    lock.unlink()


def save(path: File, kind: Format, record: Any) -> None:
    """Write a dataclass, under the lock. A crash leaves the old file or the new one, whole."""
    content = {"format": kind.name, "version": kind.version, **_encode(record)}
    text = json.dumps(content, indent=1, allow_nan=False) + "\n"
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def load(path: File, *formats: Format) -> Any:
    """Read what `save` wrote. Whatever is wrong with the file is a `ValueError` that names it."""
    kinds, data = {each.name: each for each in formats}, Path(path).read_bytes()
    try:
        content = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        if not _looks_saved(data):
            raise ValueError(
                f"{path} is not a {' or '.join(kinds)} file, which is JSON. An exported model "
                "loads with jax.export.deserialize, and a saved report opens in a browser."
            ) from None
        raise ValueError(f"{path} is damaged: it is not valid JSON ({error}).") from error
    kind = content.pop("format", None) if isinstance(content, dict) else None
    if not isinstance(kind, str) or kind not in kinds:
        raise ValueError(f"{path} is not a {' or '.join(kinds)} file: its 'format' is {kind!r}.")
    version, latest = content.pop("version", None), kinds[kind].version
    if isinstance(version, int) and version > latest:
        raise ValueError(
            f"{path} comes from a newer graphlab: it has format version {version}, and this one "
            f"reads up to version {latest}. Upgrade graphlab."
        )
    if version not in range(1, latest + 1):
        raise ValueError(f"{path} is damaged: its 'version' is {version!r}, not {latest}.")
    try:
        record = _decode(content, kinds[kind].record, "$")
        return kinds[kind].from_first(record) if version == 1 else record
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _looks_saved(data: bytes) -> bool:
    """Whether a file begins as `save` begins one, for as far as it goes."""
    start, ours = b"".join(data[:200].split()).strip(b"\0"), b'{"format":"graphlab.'
    return start.startswith(ours) or ours.startswith(start)


def _encode(value: Any) -> Any:
    """Plain data, less the optional fields that are empty."""
    if dataclasses.is_dataclass(value):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {
            field.name: _encode(item)
            for field, item in fields
            if item or _lacks_empty_default(field)
        }
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def _lacks_empty_default(field: dataclasses.Field[Any]) -> bool:
    return bool(field.default) and field.default_factory is dataclasses.MISSING


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"{key!r} is given twice")
        content[key] = value
    return content


def _decode(value: Any, hint: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return value
    if dataclasses.is_dataclass(hint):
        return _decode_fields(_expect(value, dict, where), hint, where)
    if origin is typing.Literal:
        if value not in arguments:
            raise ValueError(f"{where} should be one of {arguments}, not {reprlib.repr(value)}.")
        return value
    if origin is tuple:
        items = enumerate(_expect(value, list, where))
        return tuple(_decode(item, arguments[0], f"{where}[{index}]") for index, item in items)
    if origin is dict:
        entries = _expect(value, dict, where).items()
        return {key: _decode(item, arguments[1], f"{where}.{key}") for key, item in entries}
    if hint in (int, float) and type(value) in (int, float):
        if math.isfinite(value) and hint(value) == value:  # JSON does not tell 2 from 2.0.
            return hint(value)
        raise ValueError(f"{where} should be a finite {hint.__name__}, not {value}.")
    return _expect(value, hint, where)


def _decode_fields(content: dict[str, Any], record: Any, where: str) -> Any:
    hints = typing.get_type_hints(record)
    if unknown := sorted(content.keys() - hints.keys()):
        raise ValueError(f"{where} has the unknown field {unknown[0]!r}; it takes {list(hints)}.")
    for field in dataclasses.fields(record):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in content:
            raise ValueError(f"{where} lacks the field {field.name!r}.")
    return record(**{k: _decode(v, hints[k], f"{where}.{k}") for k, v in content.items()})


def _expect(value: Any, kind: type, where: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{where} should be of type {kind.__name__}, not {reprlib.repr(value)}.")
    return value

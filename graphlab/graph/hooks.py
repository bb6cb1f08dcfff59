"""What a lower layer asks of a higher one, without importing it."""

from collections.abc import Callable
from typing import Any


class Hook:
    """A function that the top of the package supplies, with `set`, when graphlab is imported."""

    _function: Callable[..., Any]

    def set(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

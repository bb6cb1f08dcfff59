"""What a saved notebook shows in the place of a widget whose kernel is gone.

JupyterLab prefers a widget to any fallback in the same output, even when it has no model for it.
So the still is an output of its own, which is kept up to date. A live widget hides it, and it
hides the error that a dead widget leaves.
"""

import uuid

from IPython.display import DisplayHandle, display

from graphlab.views import markup

_HINT = "This is a still. Run the cell to use the explorer."
_STYLE = """
.jp-OutputArea-child:has(+ .jp-OutputArea-child .gl-still):has(.jupyter-widgets):not(
  :has(.gl-explorer)
) { display: none }
[data-jp-theme-light="false"] .gl-still :is(.gl-paper, :not(.gl-paper) > img) {
  filter: invert(0.93) hue-rotate(180deg)
}
"""


class Still:
    """`css` is for the live widget to carry."""

    def __init__(self) -> None:
        self._name = f"gl-still-{uuid.uuid4().hex[:12]}"
        self._handle: DisplayHandle | None = None
        self._shown: dict[str, str] = {}
        self.css = f".{self._name}, .jp-OutputArea-child:has(.{self._name}) {{ display: none }}"

    def bundle(self, html: str, text: str) -> dict[str, str]:
        classes = f"gl-still {self._name} mathjax_ignore"
        page = f'<div class="{classes}"><style>{_STYLE}</style>{markup.note(_HINT)}{html}</div>'
        return {"text/html": page, "text/plain": text}

    def display(self, html: str, text: str) -> None:
        self._shown = self.bundle(html, text)
        self._handle = display(self._shown, raw=True, display_id=self._name)

    def update(self, html: str, text: str) -> None:
        """Change every output that shows this still."""
        if self._handle and (bundle := self.bundle(html, text)) != self._shown:
            self._shown = bundle
            self._handle.update(bundle, raw=True)

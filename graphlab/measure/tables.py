"""Tables of measurements, as text, Markdown, LaTeX and HTML."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphlab.columns import aligned

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{character: "\\" + character for character in "&%$#_{}"},
}


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of formatted cells. The first `labels` columns align left, the others right.

    >>> table = Table(("program", "ms"), (("n_body", "1.25"), ("gru", "10.50")))
    >>> table
    program     ms
    n_body    1.25
    gru      10.50
    >>> print(table.markdown())
    | program | ms |
    |:--|--:|
    | n\\_body | 1.25 |
    | gru | 10.50 |
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def __repr__(self) -> str:
        return aligned([self.header, *self.rows], self._sides("<>"))

    def markdown(self) -> str:
        """The table in GitHub's Markdown."""

        def line(cells: Sequence[str]) -> str:
            escaped = (re.sub(r"[\\|*_`<$]", r"\\\g<0>", cell) for cell in cells)
            return f"| {' | '.join(escaped)} |"

        rule = f"|{'|'.join(self._sides((':--', '--:')))}|"
        return "\n".join([line(self.header), rule, *map(line, self.rows)])

    def latex(self) -> str:
        """A `tabular` that uses the `booktabs` package."""

        def line(cells: Sequence[str]) -> str:
            return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

        top = [rf"\begin{{tabular}}{{{''.join(self._sides('lr'))}}}", r"\toprule"]
        body = [line(self.header), r"\midrule", *map(line, self.rows)]
        return "\n".join([*top, *body, r"\bottomrule", r"\end{tabular}"])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            aligned = zip(self._sides(("left", "right")), cells, strict=True)
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                    for side, cell in aligned
                )
            )

        body = "".join(line("td", row) for row in self.rows)
        table = f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
        # A name may hold dollars, which a notebook would otherwise typeset.
        return f'<div class="mathjax_ignore" style="overflow-x:auto">{table}</div>'

    def _sides(self, left_and_right: Sequence[str]) -> list[str]:
        return [left_and_right[column >= self.labels] for column in range(len(self.header))]

"""Writes rules.md from the code: python docs/make_rule_table.py"""

import inspect
from pathlib import Path

import graphlab
from graphlab import passes
from graphlab.pipeline import name_of

PAGE = Path(__file__).with_name("rules.md")
HEAD = """# Rules

Every built-in rule and pass, under the name that `Run.hits` and `Pipeline.without` use. Forms are
what `Pipeline.choosing` and `tune` choose between. `python docs/make_rule_table.py` writes this
page from the docstrings.
"""


def summary(text):
    return " ".join((text or "").split("\n\n")[0].split()).replace("|", "\\|")


def entries(item):
    """Name, description and forms of each rule, or of the pass itself if it has no rules."""
    if item is passes.normalise:
        return
    if isinstance(item, graphlab.Pipeline):
        for inner in item.passes:
            yield from entries(inner)
    elif hasattr(item, "rules"):
        for rule in item.rules:
            yield rule.name, summary(rule.doc), list(rule.forms) if rule.pick else []
    else:
        yield name_of(item), summary(inspect.getdoc(getattr(item, "func", item))), []


def page():
    exported = {getattr(passes, name): name for name in passes.__all__}
    stages = [stage.passes if stage not in exported else [stage] for stage in graphlab.O3.passes]
    staged = [p for stage in stages for p in stage if p in exported and p not in graphlab.O1.passes]
    groups = [
        graphlab.O1,
        *staged,
        passes.assume_finite,
        passes.lower_precision,
        passes.cudnn_attention,
    ]
    lines, seen = [HEAD], set()
    for group in dict.fromkeys(groups):
        rows = {}
        for name, text, forms in entries(group):
            if (name, text) not in seen:
                seen.add((name, text))
                texts, known = rows.setdefault(name, ([], {}))
                texts.append(text)
                known.update(dict.fromkeys(forms))
        if rows:
            title = f"passes.{exported[group]}" if group in exported else group.name
            lines += [f"## `{title}`", "", "| Name | What it does | Forms |", "|---|---|---|"]
            for name, (texts, forms) in rows.items():
                lines.append(f"| `{name}` | {' '.join(texts).strip()} | {', '.join(forms)} |")
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())

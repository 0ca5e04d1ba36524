"""Lays a derivation out: the forward pass, then each step with its verdict, then the result."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from minigrad.backends import Array
from minigrad.derivations.formulas import Given, IndexWorking
from minigrad.derivations.names import Names
from minigrad.derivations.notation import Link, Partial, entry
from minigrad.derivations.passes import Pass
from minigrad.derivations.printing import Latex, Style, Text
from minigrad.derivations.steps import Finding, Step, Verdict
from minigrad.derivations.sweep import on_host


@dataclass
class Story:
    name: str
    paths: list[str]
    names: Names
    passes: list[Pass]
    directions: list[Array]
    alone: bool
    adds_up: bool
    repeatable: bool


def _factor(s: Style, e: sp.Expr) -> str:
    return s.bracketed(s.doprint(e)) if e.is_Add or e.could_extract_minus_sign() else s.doprint(e)


def _link(s: Style, link: Link, local: sp.Expr) -> str:
    return s.loop("sum", link.over) + s.doprint(link.carried) + s.times + _factor(s, local)


def _chain(s: Style, finding: Finding) -> str:
    formula = finding.formula
    general = " + ".join(_link(s, link, Partial(link.y, link.x)) for link in formula.links)
    special = " + ".join(_link(s, link, link.local) for link in formula.links)
    return s.math(s.doprint(formula.target), *dict.fromkeys([general or "0", special or "0"]))


def _blocks(s: Style, story: Story) -> list[list[str]]:
    blocks = []
    for done in story.passes:
        for n, step in enumerate(done.steps.values(), start=1):
            lines = [
                f"{s.strong(f'{n}.')} "
                + s.math(*map(s.doprint, step._working.definitions[0]))
                + "  "
                + s.code(step.line.text)
            ]
            for finding in step._findings:
                _, expected, actual = finding.sample
                mark = {Verdict.RIGHT: "✓", Verdict.UNCHECKED: "not checked"}.get(finding.verdict, "✗")
                who = "finite differences" if finding.by_differences else "SymPy"
                lines.append(
                    f"{_chain(s, finding)}  {who} {s.math(s.number(expected))}, engine {s.math(s.number(actual))} {mark}"
                )
            blocks.append(lines)
    return blocks


def as_text(story: Story) -> str:
    return "\n\n".join("\n   ".join(lines) for lines in _blocks(Text(), story))


def as_markdown(story: Story) -> str:
    return "\n\n".join("<br>".join(lines) for lines in _blocks(Latex(story.names), story))

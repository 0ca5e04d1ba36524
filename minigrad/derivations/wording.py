"""Puts one step into words and formulas: its equation, the chain rule, the verdict, and what to notice."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import sympy as sp

from minigrad.core.primitive import Elementwise, Linear
from minigrad.derivations.findings import Finding, Verdict
from minigrad.derivations.notation import Expr, Iverson, Link, Partial, entry
from minigrad.derivations.printing import Style, digits
from minigrad.derivations.working import Working
from minigrad.program.program import Var


def step_lines(
    s: Style,
    w: Working,
    findings: Sequence[Finding],
    shared: Container[Var] = (),
    said: set[str] | None = None,
) -> list[str]:
    """The lines of a step. Targets in `shared` get other contributions too, and `said` is not said again."""
    lines = [equation_of(s, w)]
    shown = [x for n, x in enumerate(findings) if n < 2 or len(findings) <= 4 or x.verdict != Verdict.RIGHT][
        :6
    ]
    for finding in shown:
        lines += s.beside(
            _chain_rule(s, w, finding, finding.target in shared), _verdict(s, finding, w.reverse)
        )
    if rest := [x for x in findings if x not in shown]:
        right = sum(x.verdict == Verdict.RIGHT for x in rest)
        lines.append(s.aside(f"Likewise for {len(rest):,} more operands, of which {right:,} agree."))
    said = set() if said is None else said
    sentences = ["".join(x if isinstance(x, str) else s.math(s.doprint(x)) for x in note) for note in w.notes]
    notes = list(dict.fromkeys([*sentences, *_sums(s, w, findings)]))
    glossary = [note for note in dict.fromkeys(_glossary(s, findings)) if note not in said]
    said.update(glossary)
    return lines + ([s.aside(" ".join(notes + glossary))] if notes + glossary else [])


def equation_of(s: Style, w: Working) -> str:
    y, definition = w.definition
    if definition.is_Add and len(definition.args) > 4 and isinstance(w.equation.op, Linear):
        return s.math(s.doprint(y), _sum_of(s, [s.doprint(term) for term in definition.as_ordered_terms()]))
    return s.math(s.doprint(y), s.doprint(definition if w.shown is None else w.shown))


def factor(s: Style, x: float) -> str:
    return s.bracketed(s.number(x)) if x < 0 else s.number(x)


def _link(s: Style, link: Link, local: Expr, later: bool = False) -> str:
    if later and local.could_extract_minus_sign() and not local.is_Number:
        return "- " + _link(s, link, -local)
    bracket = local.is_Add or local.could_extract_minus_sign()
    return (
        s.loop("sum", link.over)
        + s.doprint(link.carried)
        + s.times
        + (s.bracketed if bracket else str)(s.doprint(local))
    )


def _chain_rule(s: Style, w: Working, finding: Finding, adds: bool) -> str:
    """x̄ = ȳ · ∂y/∂x = ȳ · cos x = 2 · 0.5 = 1, with as many of those sides as there are."""
    target, expression, links, outline = finding.formula
    sides = [_sum_of(s, [_link(s, link, Partial(link.y, link.x)) for link in outline])] if outline else []
    sides.append(
        _sum_of(s, [_link(s, link, link.local, n > 0) for n, link in enumerate(links)])
        if links
        else s.doprint(expression)
    )
    upstreams = {entry(w.carried[var]): x for var, x in finding.incoming.items()}
    slopes = [w.local_value(link) for link in links]
    if (
        links
        and None not in slopes
        and finding.sample
        and finding.verdict != Verdict.WRONG_ON_PROBE
        and not finding.spoiled
    ):
        pairs = [(upstreams[link.carried], slope or 0.0) for link, slope in zip(links, slopes, strict=True)]
        sides.append(" + ".join(factor(s, d) + s.times + factor(s, slope) for d, slope in pairs))
        sides.append(s.number(finding.sample.expected))
    return s.math(s.doprint(target), *dict.fromkeys(sides), adds=adds)


def _sum_of(s: Style, terms: list[str]) -> str:
    return " + ".join(terms if len(terms) <= 3 else [*terms[:2], s.dots, terms[-1]]).replace("+ - ", "- ")


def _verdict(s: Style, finding: Finding, reverse: bool) -> str:
    if finding.sample is None:
        return s.aside("None of its entries is used.")
    place, expected, actual = finding.sample
    referee, shape = "finite differences" if finding.by_differences else "SymPy", finding.target.shape
    count = 4
    while (
        finding.verdict >= Verdict.WRONG_ON_PROBE
        and count < 17
        and digits(expected, count) == digits(actual, count)
    ):
        count += 2
    numbers = f"{referee} {s.figure(expected, count)}, engine {s.figure(actual, count)}"
    if (
        finding.verdict == Verdict.RIGHT
        and expected != actual
        and not finding.spoiled
        and (abs(finding.expected.value) <= finding.expected.slack).all()
    ):
        numbers = f"{referee} and engine both 0, up to rounding"
    elif shape:
        numbers += f" at {[int(i) for i in np.unravel_index(place, shape)]}"
    if finding.verdict == Verdict.RIGHT:
        size, checked = finding.actual.size, finding.entries.size
        extent = (
            f"; {checked:,} sampled entries of {size:,} agree"
            if checked < size
            else {1: "", 2: "; both agree"}.get(size, f"; all {size:,} agree")
        )
        if finding.spoiled:
            return s.aside(
                f"{s.sign(True)} What came in is not finite, so a probe stood in: {numbers}{extent}"
            )
        return s.aside(f"{s.sign(True)} {numbers}{extent}")
    if finding.verdict == Verdict.UNCHECKED:
        return f"{s.strong('Not checked:')} there is no finite slope here to set beside the engine's {s.figure(actual)}."
    if finding.verdict == Verdict.WRONG:
        return f"{s.sign(False)} {s.strong('Wrong:')} {numbers}."
    given = [s.figure(x) for x in finding.incoming.values()]
    probe = f"a probe of {given[0]}" if len(given) == 1 else "a probe"
    luck = (
        "" if finding.spoiled else ", though right by luck for this " + ("upstream" if reverse else "tangent")
    )
    return f"{s.sign(False)} {s.strong('Wrong')}{luck}. With {probe} in its place: {numbers}."


def _sums(s: Style, w: Working, findings: Sequence[Finding]) -> Iterator[str]:
    """Why the sums are there that the user did not write."""
    for link in (link for finding in findings for link in finding.formula.links):
        batch = [ends for ends in link.over if ends[0] in w.batch]
        true = [ends for ends in link.over if ends not in batch]
        for ends in batch:
            yield f"{s.math(s.loop('sum', [ends], small=True))} is a {s.strong('sum over the batch')} of {w.batch[ends[0]]} examples."
        if true and w.reverse and isinstance(w.equation.op, Elementwise):
            name = s.math(s.doprint(getattr(link.x, "base", link.x)))
            yield f"{name} was broadcast, and {s.math(s.loop('sum', true, small=True))} adds up its uses."


def _glossary(s: Style, findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        if finding.formula.expression.has(sp.KroneckerDelta):
            yield f"{s.math(s.delta)} is 1 where its two indices are equal, and 0 elsewhere."
        if finding.formula.expression.has(Iverson):
            yield f"{s.math(s.indicator)} is 1 where its condition holds; elsewhere the term is left out."
        if finding.formula.expression.has(sp.Heaviside):
            yield "The step function is 1 above zero, 0 below, and 1/2 at zero."

"""Two ways to write the same things: as text for a terminal, and as Markdown with LaTeX for a page."""

import re
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from minigrad.derivations.names import Names
from minigrad.derivations.notation import Expr, Range

_WIDTH = 100


def digits(x: float, count: int = 4) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{x + 0:.{count}g}")


def _is_small(x: np.ndarray) -> bool:
    return x.ndim <= 2 and 0 < x.size <= 6


def _is_whole_axis(first: Expr, last: Expr) -> bool:
    return first == 0 and last.is_number


def _in_order(s: "Style", e: Any) -> str:
    sign, a, b = e.args
    second = s.bracketed(s.doprint(b)) if b.is_Number and b < 0 else s.doprint(b)
    return s.doprint(a) + (s.times if sign.name == "*" else f" {sign.name} ") + second


def _polished(latex: str) -> str:
    for plain, safe in (
        ("<", r"\lt "),
        (">", r"\gt "),
        ("|", r"\vert "),
    ):  # Markdown has other uses for these.
        latex = latex.replace(plain, safe)
    count = 1
    while count:  # Brackets that can grow are set loosely, so they are kept for what is tall.
        latex, count = re.subn(
            r"\\left\(((?:(?!\\left|\\right|\\frac|\\sum|\\prod).)*)\\right\)", r"(\1)", latex
        )
    return r"\displaystyle " * bool(re.search(r"\\frac|\\sum_|\\prod_", latex)) + latex.strip()


class Text(StrPrinter):
    """Plain text, with names as they would be in code: `z_bar`."""

    times, dots, delta, indicator = " · ", "...", "δ", "[...]"
    gap = "    "
    can_fold = False
    printmethod = None  # Otherwise some classes of SymPy's would print themselves, in their own way.

    # Layout

    def code(self, text: str) -> str:
        return f"`{text}`"

    def strong(self, text: str) -> str:
        return text

    aside = strong

    def sign(self, right: bool) -> str:
        return "✓" if right else "✗"

    def beside(self, formula: str, verdict: str) -> list[str]:
        if len(formula) <= _WIDTH - 8:
            return [formula, f"  {verdict}"]
        first, second, *others = formula.split("= ")
        return [f"{first}= {second}", *[f"  = {side}" for side in others], f"  {verdict}"]

    def paragraph(self, lines: Sequence[str], label: str = "") -> str:
        """The first line, with the others indented under it."""
        indents = [f"{label:>4} " if label else "", *[" " * (7 if label else 2)] * len(lines)]
        wrap = partial(textwrap.fill, width=_WIDTH, break_long_words=False, break_on_hyphens=False)
        return "\n".join(
            wrap(x, initial_indent=n, subsequent_indent=" " * (len(n) + 2)) for x, n in zip(lines, indents)
        )

    def prose(self, text: str) -> str:
        return self.paragraph([text])

    def table(self, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        widths = [max(len(row[n]) for row in rows) for n in range(len(heads))]
        return "\n".join(("  " + "   ".join(map(str.ljust, row, widths))).rstrip() for row in rows)

    def folded(self, summary: str, blocks: Sequence[str], is_open: bool = False) -> str:
        return "\n\n".join([summary, *blocks])

    # Formulas

    def math(self, *sides: str, adds: bool = False) -> str:
        """A formula, or several that are equal. With `adds`, the first is increased by the others."""
        return " = ".join(sides).replace(" = ", " += ", int(adds)).strip()

    def number(self, x: float) -> str:
        return digits(x)

    def figure(self, x: float, count: int = 4) -> str:
        """A number outside a formula."""
        return digits(x, count)

    def array(self, x: np.ndarray) -> str:
        """Its numbers, or nothing if there are too many."""
        if not x.shape:
            return self.number(float(x))
        return f"[{', '.join(map(self.array, x))}]" if _is_small(x) else ""

    def marked(self, letter: str, accent: str) -> str:
        return f"{letter}_{accent}"

    def quotient(self, y: str, x: str, order: int = 1, flat: bool = False) -> str:
        power = ["", "²", "³", "⁴"][order - 1]
        return f"∂{power}{y}/∂{x}{power}"

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def loop(self, sign: str, over: Sequence[Range], small: bool = False) -> str:
        """The Σ or Π signs for some indices. An index that runs over its whole axis needs no limits."""
        marks = [
            f"{i}" if _is_whole_axis(a, b) else f"{{{i}={self._print(a)}..{self._print(b)}}}"
            for i, a, b in over
        ]
        return "".join(f"{'Σ' if sign == 'sum' else 'Π'}_{mark} " for mark in marks)

    def _print_MatMul(self, e: Any) -> str:
        scalars, matrices = e.as_coeff_matrices()
        lead = {1: "", -1: "-"}.get(scalars, f"{self._print(scalars)}·")
        return lead + " @ ".join(self.parenthesize(x, 45) for x in matrices)

    def _print_Inverse(self, e: Any) -> str:
        return f"inv({self._print(e.arg)})"

    def _print_Determinant(self, e: Any) -> str:
        return f"det({self._print(e.arg)})"

    def _print_Trace(self, e: Any) -> str:
        return f"trace({self._print(e.arg)})"

    def _print_Sum(self, e: sp.Sum) -> str:
        return self.loop("sum", e.limits[::-1]) + self.parenthesize(e.function, 45)

    def _print_Product(self, e: sp.Product) -> str:
        return self.loop("prod", e.limits[::-1]) + self.parenthesize(e.function, 45)

    def _print_Mul(self, e: sp.Mul) -> str:
        return re.sub(r"(?<!\*)\*(?!\*)", "·", super()._print_Mul(e))

    def _print_Float(self, e: sp.Float) -> str:
        return digits(float(e))

    def _print_Indexed(self, e: sp.Indexed) -> str:
        return f"{e.base.name}[{','.join(re.sub(' (?=[+-])|(?<=[,+-]) ', '', self._print(i)) for i in e.indices)}]"

    def _print_Partial(self, e: Any) -> str:
        return self.quotient(*map(self._print, e.args))

    def _print_InOrder(self, e: Any) -> str:
        return _in_order(self, e)

    def _print_Iverson(self, e: Any) -> str:
        return f"[{self._print(e.args[0])}]"

    def _print_Extreme(self, e: Any) -> str:
        name, body, *over = e.args
        return "".join(f"{name}_{i} " for i in over) + self._print(body)

    def _print_KroneckerDelta(self, e: Any) -> str:
        return f"δ({self._print(e.args[0])}, {self._print(e.args[1])})"

    def _print_Heaviside(self, e: Any) -> str:
        return f"step({self._print(e.args[0])})"

    def _print_Relational(self, e: Any) -> str:
        return f"{self._print(e.lhs)} {e.rel_op} {self._print(e.rhs)}"

    def _print_Piecewise(self, e: Any) -> str:
        *cases, (otherwise, _) = e.args
        return "".join(f"{self._print(x)} if {self._print(c)} else " for x, c in cases) + self._print(
            otherwise
        )

    def _print_Function(self, e: Any) -> str:
        name = {sp.Abs: "abs", sp.Mod: "mod"}.get(e.func, e.func.__name__)
        return f"{name}({self.stringify(e.args, ', ')})"

    def _print_LatticeOp(self, e: Any) -> str:
        return f"{e.func.__name__.lower()}({self.stringify(e.args[::-1], ', ')})"

    _print_Max = _print_Min = _print_LatticeOp


class Latex(LatexPrinter):
    """Markdown, with LaTeX that both MathJax and math-core take."""

    times, dots, delta, indicator = r" \cdot ", r"\cdots", r"\delta", r"\mathbf{1}(\ldots)"
    gap = "&emsp; "
    can_fold = True

    def __init__(self, names: Names) -> None:
        super().__init__({"mul_symbol": r"\,", "inv_trig_style": "full"})
        self.names = names

    # Layout

    def aside(self, text: str) -> str:
        return f"<small>{text}</small>"

    def beside(self, formula: str, verdict: str) -> list[str]:
        return [f'{formula}&emsp; <span style="display: inline-block">{verdict}</span>']

    def sign(self, right: bool) -> str:
        return f'<span style="color: {"#2e9e5b" if right else "#e5484d"}">{"✓" if right else "✗"}</span>'

    def paragraph(self, lines: Sequence[str], label: str = "") -> str:
        indented = [
            f'<span style="display: inline-block; margin: 0.25em 0 0.25em 1.6em">{x}</span>'
            for x in lines[1:]
        ]
        return f"**{label}**&ensp;" * bool(label) + "<br>".join([lines[0], *indented])

    def prose(self, text: str) -> str:
        return text

    def table(self, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        return "\n".join(f"| {' | '.join(row)} |" for row in [heads, [":--"] * len(heads), *rows])

    def folded(self, summary: str, blocks: Sequence[str], is_open: bool = False) -> str:
        start = f'<details markdown="1"{" open" * is_open}>\n<summary>{summary}</summary>'
        return "\n\n".join([start, *blocks, "</details>"])

    def code(self, text: str) -> str:
        """Whatever the user wrote stays text: nothing in it can open a tag, a formula or a table's cell."""
        return "<code>" + re.sub(r"""[&<>"'`*_\[\]\\|$~{}!]""", lambda m: f"&#{ord(m[0])};", text) + "</code>"

    def strong(self, text: str) -> str:
        return f"**{text}**"

    # Formulas

    def math(self, *sides: str, adds: bool = False) -> str:
        # Each side is a formula of its own, so that a narrow page can break the line between them.
        sign = r" \mathrel{+}= " if adds else " = "
        formulas = [sign.join(sides[:2]), *[f"{{}} = {side}" for side in sides[2:]]]
        return "<wbr>".join(f"${_polished(x)}$" for x in formulas)

    def figure(self, x: float, count: int = 4) -> str:
        return re.sub(r"e(.+)", r"×10<sup>\1</sup>", digits(x, count)).replace("-", "−").replace("nan", "NaN")

    def array(self, x: np.ndarray) -> str:
        if not x.shape:
            return self.number(float(x))
        if x.ndim == 1 and _is_small(x):
            return "(" + r",\ ".join(f"{{{self.array(number)}}}" for number in x) + ")"
        rows = (" & ".join(map(self.array, row)) for row in x)
        return r"\begin{pmatrix}" + r" \\ ".join(rows) + r"\end{pmatrix}" if _is_small(x) else ""

    def marked(self, letter: str, accent: str) -> str:
        return rf"\{accent}{{{letter}}}"

    def quotient(self, y: str, x: str, order: int = 1, flat: bool = False) -> str:
        power = f"^{order}" * (order > 1)
        y, x = (r"\, " * (r"\mathrm" in name.partition("[")[0]) + name for name in (y, x))
        above, below = rf"\partial{power} {y}", rf"\partial {x}{power}"
        return f"{above} / {below}" if flat else rf"\frac{{{above}}}{{{below}}}"

    def number(self, x: float) -> str:
        text = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", digits(x))
        return text.removeprefix(r"1 \times ").replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)" if re.search(r"\\frac|\\sum|\\prod", text) else f"({text})"

    def loop(self, sign: str, over: Sequence[Range], small: bool = False) -> str:
        if small:
            return rf"\Sigma_{{{','.join(self._print(i) for i, _, _ in over)}}}"
        whole = ",".join(self._print(i) for i, a, b in over if _is_whole_axis(a, b))
        others = [[self._print(x) for x in ends] for ends in over if not _is_whole_axis(*ends[1:])]
        return rf"\{sign}_{{{whole}}} " * bool(whole) + "".join(
            rf"\{sign}_{{{i}={a}}}^{{{b}}} " for i, a, b in others
        )

    def _print_Sum(self, e: sp.Sum) -> str:
        return self.loop("sum", e.limits[::-1]) + self.parenthesize(e.function, 45)

    def _print_Product(self, e: sp.Product) -> str:
        return self.loop("prod", e.limits[::-1]) + self.parenthesize(e.function, 45)

    def _print_Symbol(self, e: sp.Symbol, style: str = "plain") -> str:
        return self.names.latex(e.name)

    _print_MatrixSymbol = _print_Symbol

    def _print_IndexedBase(self, e: sp.IndexedBase) -> str:
        return self.names.latex(e.name)

    def _print_Transpose(self, e: Any) -> str:
        return rf"{self.parenthesize(e.arg, 70)}^{{\top}}"

    def _print_Inverse(self, e: Any) -> str:
        if isinstance(e.arg, sp.Transpose):
            return rf"{self.parenthesize(e.arg.arg, 70)}^{{-\top}}"
        return rf"{self.parenthesize(e.arg, 70)}^{{-1}}"

    def _print_floor(self, e: Any, exp: str | None = None) -> str:
        above, below = e.args[0].as_numer_denom()
        if exp or not below.is_Integer:
            return super()._print_floor(e, exp)
        return rf"\lfloor {self.parenthesize(above, 45)} / {below} \rfloor"  # An index has no room for a fraction.

    def _print_Determinant(self, e: Any) -> str:
        return rf"\det({self._print(e.arg)})"

    def _print_Float(self, e: sp.Float) -> str:
        return self.number(float(e))

    def _print_Indexed(self, e: sp.Indexed) -> str:
        return f"{self.names.latex(e.base.name)}[{','.join(map(self._print, e.indices))}]"

    def _print_Partial(self, e: Any, exp: str | None = None) -> str:
        return self.quotient(*map(self._print, e.args))

    def _print_InOrder(self, e: Any) -> str:
        return _in_order(self, e)

    def _print_Iverson(self, e: Any, exp: str | None = None) -> str:
        return rf"\mathbf{{1}}({self._print(e.args[0])})"

    def _print_Extreme(self, e: Any) -> str:
        name, body, *over = e.args
        return rf"\{name}_{{{','.join(map(self._print, over))}}} {self._print(body)}"

    def _print_KroneckerDelta(self, e: Any, exp: str | None = None) -> str:
        return rf"\delta({self._print(e.args[0])}, {self._print(e.args[1])})"

    def _print_Heaviside(self, e: Any, exp: str | None = None) -> str:
        return rf"\operatorname{{step}}({self._print(e.args[0])})"

    def _print_AppliedUndef(self, e: Any) -> str:
        return f"{self.names.latex(e.func.__name__)}({', '.join(map(self._print, e.args))})"


Style = Text | Latex

"""Two ways to write the same things: as text for a terminal, and as Markdown with LaTeX for a page."""

import re
from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from minigrad.derivations.names import Names
from minigrad.derivations.notation import Expr, Range


def digits(x: float) -> str:
    return f"{x + 0:.4g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _is_whole_axis(first: Expr, last: Expr) -> bool:
    return first == 0 and last.is_number


class Text(StrPrinter):
    """Plain text, with names as they would be in code: `z_bar`."""

    times = " · "

    def math(self, *sides: str) -> str:
        """A formula, or several that are equal."""
        return " = ".join(sides)

    def code(self, text: str) -> str:
        return f"`{text}`"

    def strong(self, text: str) -> str:
        return text

    def number(self, x: float) -> str:
        return digits(x)

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def loop(self, sign: str, over: Sequence[Range]) -> str:
        """The Σ or Π signs for some indices. An index that runs over its whole axis needs no limits."""
        marks = [
            f"{i}" if _is_whole_axis(a, b) else f"{{{i}={self._print(a)}..{self._print(b)}}}"
            for i, a, b in over
        ]
        return "".join(f"{'Σ' if sign == 'sum' else 'Π'}_{mark} " for mark in marks)

    def _print_Sum(self, e: sp.Sum) -> str:
        return self.loop("sum", e.limits[::-1]) + self.parenthesize(e.function, 45)

    def _print_Product(self, e: sp.Product) -> str:
        return self.loop("prod", e.limits[::-1]) + self.parenthesize(e.function, 45)

    def _print_Mul(self, e: sp.Mul) -> str:
        return re.sub(r"(?<!\*)\*(?!\*)", "·", super()._print_Mul(e))

    def _print_Float(self, e: sp.Float) -> str:
        return digits(float(e))

    def _print_Indexed(self, e: sp.Indexed) -> str:
        return f"{e.base.name}[{','.join(self._print(i).replace(' ', '') for i in e.indices)}]"

    def _print_Partial(self, e: Any) -> str:
        return f"∂{self._print(e.args[0])}/∂{self._print(e.args[1])}"

    def _print_Iverson(self, e: Any) -> str:
        return f"[{self._print(e.args[0])}]"

    def _print_Extreme(self, e: Any) -> str:
        name, body, *over = e.args
        return "".join(f"{name}_{i} " for i in over) + self._print(body)

    def _print_KroneckerDelta(self, e: Any) -> str:
        return f"δ({self._print(e.args[0])}, {self._print(e.args[1])})"

    def _print_Heaviside(self, e: Any) -> str:
        return f"H({self._print(e.args[0])})"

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

    times = r" \cdot "

    def __init__(self, names: Names) -> None:
        super().__init__({"mul_symbol": r"\,", "inv_trig_style": "full"})
        self.names = names

    def math(self, *sides: str) -> str:
        # Each side is a formula of its own, so that a narrow page can break the line between them.
        latex = [sides[0], *[f"{{}} = {side}" for side in sides[1:]]]
        latex = ["".join(latex[:2]), *latex[2:]]
        safe = {"<": r"\lt ", ">": r"\gt ", "|": r"\vert "}  # These three mean something else to Markdown.
        return " ".join(rf"$\displaystyle {re.sub('[<>|]', lambda m: safe[m[0]], x).strip()}$" for x in latex)

    def code(self, text: str) -> str:
        """Whatever the user wrote stays text: nothing in it can open a tag, a formula or a table's cell."""
        return "<code>" + re.sub(r"""[&<>"'`*_\[\]\\|$~{}!]""", lambda m: f"&#{ord(m[0])};", text) + "</code>"

    def strong(self, text: str) -> str:
        return f"**{text}**"

    def number(self, x: float) -> str:
        text = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", digits(x))
        return text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)" if re.search(r"\\frac|\\sum|\\prod", text) else f"({text})"

    def loop(self, sign: str, over: Sequence[Range]) -> str:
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

    def _print_Float(self, e: sp.Float) -> str:
        return self.number(float(e))

    def _print_Indexed(self, e: sp.Indexed) -> str:
        return f"{self.names.latex(e.base.name)}[{','.join(map(self._print, e.indices))}]"

    def _print_Partial(self, e: Any, exp: str | None = None) -> str:
        return rf"\frac{{\partial {self._print(e.args[0])}}}{{\partial {self._print(e.args[1])}}}"

    def _print_Iverson(self, e: Any, exp: str | None = None) -> str:
        return rf"\mathbb{{1}}({self._print(e.args[0])})"

    def _print_Extreme(self, e: Any) -> str:
        name, body, *over = e.args
        return rf"\{name}_{{{','.join(map(self._print, over))}}} {self._print(body)}"

    def _print_KroneckerDelta(self, e: Any, exp: str | None = None) -> str:
        return rf"\delta({self._print(e.args[0])}, {self._print(e.args[1])})"

    def _print_Heaviside(self, e: Any, exp: str | None = None) -> str:
        return f"H({self._print(e.args[0])})"

    def _print_AppliedUndef(self, e: Any) -> str:
        return f"{self.names.latex(e.func.__name__)}({', '.join(map(self._print, e.args))})"


Style = Text | Latex

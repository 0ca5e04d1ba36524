"""What every lesson shares: one way to show an equation, draw a figure and check an exercise.

Nothing here differentiates anything. Keep this file beside the notebooks.
"""

import textwrap
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp
from IPython import get_ipython
from IPython.core.pylabtools import print_figure
from IPython.display import Markdown, display
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib_inline.backend_inline import set_matplotlib_formats
from sympy.printing.latex import LatexPrinter

try:
    import ipywidgets
except ImportError:  # the lessons then show still figures
    ipywidgets = None

# The site replaces INK and PAPER by the page's own colours; the rest are legible on light and on dark.
INK, PAPER = "#1f2328", "#ffffff"
FORWARD, BACKWARD, RIGHT, WRONG, MUTED = "#2f81d6", "#d9730d", "#2a9d68", "#e0485a", "#8b939e"
# For a table of derivatives: blue where it is negative and orange where it is positive, fading towards zero.
SIGNS = LinearSegmentedColormap.from_list(
    "signs", [(0, FORWARD), (0.5, FORWARD + "00"), (0.5, BACKWARD + "00"), (1, BACKWARD)], N=255
)

plt.rcParams.update(
    {
        "axes.edgecolor": MUTED,
        "axes.facecolor": "none",
        "axes.labelcolor": INK,
        "axes.prop_cycle": plt.cycler(color=[FORWARD, BACKWARD, RIGHT, WRONG, MUTED]),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": "medium",
        "figure.facecolor": PAPER,
        "legend.frameon": False,
        "lines.linewidth": 2,
        "mathtext.fontset": "dejavuserif",
        "text.color": INK,
        "xtick.color": INK,
        "ytick.color": INK,
    }
)

# Jupyter shows a figure as an image, which knows of the page only whether it is light or dark.
_DARK = f"""@media (prefers-color-scheme: dark) {{
    [style*="fill: {PAPER}"] {{ fill: #111111 !important }}
    [style*="fill: {INK}"] {{ fill: #e6edf3 !important }}
    [style*="stroke: {INK}"] {{ stroke: #e6edf3 !important }}
}}"""


def _svg(picture):
    svg = print_figure(picture, "svg")  # None for a figure with nothing in it
    return svg and svg.replace("</style>", f"{_DARK}</style>", 1)


if get_ipython():
    set_matplotlib_formats("svg")
    get_ipython().display_formatter.formatters["image/svg+xml"].for_type(plt.Figure, _svg)


# ---- Equations


def show(*sides):
    """Display `a = b = c`. A side is LaTeX in a string, a SymPy expression, a number or an array."""
    display(Markdown("$$" + " = ".join(map(_latex, sides)) + "$$"))


class _Printer(LatexPrinter):
    def _print_Indexed(self, entry):  # X_{bj}, as in the text, where SymPy writes X_{b,j}
        comma = "" if all(index.is_Symbol for index in entry.indices) else ","
        return f"{{{self._print(entry.base)}}}_{{{comma.join(map(self._print, entry.indices))}}}"


def _latex(side):
    if isinstance(side, str):
        return side
    if isinstance(side, np.ndarray):
        side = sp.Matrix(side) if side.ndim else side.item()
    side = sp.sympify(side)
    if isinstance(side, sp.Expr) and side.is_number and side.has(sp.Float):
        side = side.evalf()  # a decimal is no longer exact, so a √2 beside it only hides the number
    rounded = side.xreplace({number: sp.Float(number, 4) for number in side.atoms(sp.Float)})
    return _Printer({"mat_delim": "("}).doprint(rounded)  # the brackets that mg.explain uses


def close(a, b, rtol=1e-9, atol=0.0):
    """Whether two numbers or arrays, SymPy's included, have the same shape and agree to `rtol`."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    return a.shape == b.shape and np.allclose(a, b, rtol=rtol, atol=atol)


@contextmanager
def raises(kind):
    """Print the error that the block is meant to raise, without a traceback. Fail if it raises none."""
    try:
        yield
    except kind as error:
        for line in f"{type(error).__name__}: {error}".splitlines():
            is_prose = not line.startswith((" ", "At line"))  # which Jupyter would break inside a word
            print(textwrap.fill(line, 90, break_long_words=False) if is_prose else line)
    else:
        raise AssertionError(f"expected {kind.__name__}, but nothing was raised")


# ---- Figures


def figure(columns=1, height=3.0, **options):
    """The axes of a new figure as wide as the text: one, or an array of `columns` side by side."""
    return plt.subplots(1, columns, figsize=(7.5, height), layout="constrained", **options)[1]


def slider(name, values, start):
    """Decorate a function that draws a figure from one number, to show the figure under a slider.

    The figure is an ordinary output that the slider replaces. So it stays, as a still, wherever the slider
    cannot move: on the site, in a saved notebook, or without ipywidgets.
    """
    values = [float(value) for value in values]
    first = min(values, key=lambda value: abs(value - start))

    def show_with_slider(draw):
        def drawn(value):
            draw(value)
            picture = plt.gcf()
            plt.close(picture)  # or Jupyter would show it a second time
            return picture

        still = drawn(first)
        note = f"A still, for {name} = {first:.3g}. In JupyterLab with ipywidgets, a slider here moves it."
        control = {"text/plain": note, "text/markdown": f"*{note}*"}
        if ipywidgets:
            widget = ipywidgets.SelectionSlider(
                options=[(f"{value:.3g}", value) for value in values],
                value=first,
                description=name,
                style={"description_width": "initial"},
                layout={"width": "min(95%, 480px)"},
            )
            widget.observe(lambda change: output.update(drawn(change.new)), names="value")
            control = widget._repr_mimebundle_() | control  # a viewer picks the best form that it can show
        display(control, raw=True)
        output = display(still, display_id=True)
        draw.values = values
        return draw

    return show_with_slider


def draw_graph(places, edges, values=None, adjoints=None, labels=None, value_colour=FORWARD):
    """Draw a computation as boxes and arrows.

    `places` maps each variable's name to its (column, row), and `edges` maps (operand, result) to the
    text on that arrow. A box shows the variable's label (its name by default), value and adjoint.
    """
    values, adjoints, labels = values or {}, adjoints or {}, labels or {}
    columns, rows = np.array(list(places.values()), dtype=float).T
    width, height, across, down = 1.1, 0.32 + 0.22 * (bool(values) + bool(adjoints)), 1.65, 1.0
    size = np.ptp(columns) * across + width + 0.2, np.ptp(rows) * down + height + 0.2
    ax = plt.figure(figsize=size).add_axes((0, 0, 1, 1))  # one unit of the axes is one inch
    ax.set(xlim=(0, size[0]), ylim=(size[1], 0))
    ax.axis("off")

    margin = np.array([width, height]) / 2
    centres, boxes = {}, {}
    for name, (column, row) in places.items():
        centres[name] = 0.1 + margin + [(column - columns.min()) * across, (row - rows.min()) * down]
        outline = "round,pad=0,rounding_size=0.08"
        boxes[name] = FancyBboxPatch(centres[name] - margin, width, height, outline, fc="none", ec=MUTED)
        ax.add_patch(boxes[name])
        lines = [(f"${labels.get(name, name)}$", INK)]
        if name in values:
            lines.append((f"${name} = {_number(values[name])}$", value_colour))
        if name in adjoints:
            lines.append((rf"$\bar{{{name}}} = {_number(adjoints[name])}$", BACKWARD))
        for i, (text, colour) in enumerate(lines):
            x, y = centres[name] + [0, 0.22 * (i - (len(lines) - 1) / 2)]
            ax.text(x, y, text, color=colour, ha="center", va="center", size=9.5)

    for (start, end), text in edges.items():
        ends = {"patchA": boxes[start], "patchB": boxes[end]}
        look = {"arrowstyle": "-|>", "mutation_scale": 12, "color": MUTED}
        ax.add_patch(FancyArrowPatch(centres[start], centres[end], **ends, **look))
        (x, y), (_, fall) = (centres[start] + centres[end]) / 2, centres[end] - centres[start]
        # The text of a slanted arrow goes on the side that faces away from the middle of the figure.
        above = fall == 0 or y <= size[1] / 2
        side = "center" if fall == 0 else "left" if (fall > 0) == above else "right"
        x += {"center": 0, "left": -0.05, "right": 0.05}[side]
        ax.text(x, y + (-0.13 if above else 0.15), text.replace("-", "−"), ha=side, va="center", size=8.5)


def _number(x):
    return f"{float(x):.4g}".replace("nan", r"\mathrm{NaN}")


# ---- Exercises


@dataclass(repr=False)
class Verdict:
    """What `check` found: a sentence, and for a wrong answer (entry, yours, expected, difference) rows."""

    headline: str
    detail: str
    rows: tuple = ()

    def __repr__(self):
        rows = [
            f"{entry}: yours {yours}, expected {right}, off by {by}" for entry, yours, right, by in self.rows
        ]
        return "\n".join([f"{self.headline} {self.detail}", *rows])

    def _repr_markdown_(self):
        text = f"**{self.headline}** {self.detail}"
        if self.rows:
            text += "\n\n| Entry | Yours | Expected | Off by |\n|:--|--:|--:|--:|\n"
            text += "\n".join(f"| `{entry}` | {' | '.join(numbers)} |" for entry, *numbers in self.rows)
        return text


UNANSWERED = Verdict("Not answered yet.", "Replace each `...` in this cell and run it again.")


def check(answer, expected, at=None, rtol=1e-6, atol=0.0):
    """Compare an exercise's answer with the right one, entry by entry.

    Both are numbers or arrays, or tuples, lists and dicts of them. With `at`, both are functions, and
    they are compared at each of its points; a point that is a tuple is several arguments.
    """
    if at is None:
        cases = [("answer", answer, expected)]
    else:
        cases = []
        for i, point in enumerate(at):
            args = point if isinstance(point, tuple) else (point,)
            where = ", ".join(f"{arg:g}" for arg in args) if all(map(np.isscalar, args)) else f"point {i}"
            try:
                cases.append((f"{answer.__name__}({where})", answer(*args), expected(*args)))
            except (TypeError, AttributeError) as error:
                if "ellipsis" not in str(error):  # arithmetic on a `...` that is still there
                    raise
                return UNANSWERED

    if any(_has_blank(yours) for _, yours, _ in cases):
        return UNANSWERED
    try:
        entries = [entry for case in cases for entry in _entries(*case)]
    except _Mismatch as mismatch:
        return Verdict("Not quite.", str(mismatch))

    wrong = [(name, a, b) for name, a, b in entries if not np.isclose(a, b, rtol, atol, equal_nan=True)]
    if not wrong:
        return Verdict("Correct.", f"All {len(entries)} entries agree." if len(entries) > 1 else "It agrees.")
    detail = f"{len(wrong)} of {len(entries)} wrong{', the first 6 shown' if len(wrong) > 6 else ''}."
    rows = tuple((name, f"{a:.7g}", f"{b:.7g}", f"{a - b:+.3g}") for name, a, b in wrong[:6])
    return Verdict("Not quite.", detail + _common_factor(wrong), rows)


class _Mismatch(Exception):
    """An answer is not laid out like the right one, so no entries can be paired."""


def _has_blank(answer):
    if isinstance(answer, dict):
        answer = list(answer.values())
    if isinstance(answer, np.ndarray) and answer.dtype == object:
        answer = answer.tolist()
    return any(map(_has_blank, answer)) if isinstance(answer, tuple | list) else answer is ...


def _entries(name, yours, right):
    """Yield (name, your number, the right number) for every number in an answer."""
    if isinstance(right, dict):
        if not isinstance(yours, dict) or yours.keys() != right.keys():
            raise _Mismatch(f"`{name}` should be a dict with the keys {list(right)}.")
        for key in right:
            yield from _entries(f"{name}[{key!r}]", yours[key], right[key])
    elif isinstance(right, tuple | list):
        if isinstance(yours, np.ndarray):
            yours = yours.tolist()
        if not isinstance(yours, tuple | list) or len(yours) != len(right):
            raise _Mismatch(f"`{name}` should be a {type(right).__name__} of {len(right)} entries.")
        for i, pair in enumerate(zip(yours, right)):
            yield from _entries(f"{name}[{i}]", *pair)
    else:
        if yours is None:
            raise _Mismatch(f"`{name}` is `None`. Is a `return` missing?")
        try:
            yours = np.asarray(yours, dtype=float)
        except (TypeError, ValueError):
            raise _Mismatch(f"`{name}` should be a number or an array, not `{yours!r}`.") from None
        right = np.asarray(right, dtype=float)
        if yours.shape != right.shape:
            raise _Mismatch(f"`{name}` has shape {yours.shape}, and should have shape {right.shape}.")
        for index in np.ndindex(right.shape):
            yield name + (str(list(index)) if index else ""), yours[index].item(), right[index].item()


def _common_factor(wrong):
    """A hint for the commonest slips, a lost sign or a lost constant."""
    ratios = [a / b if b else np.nan for _, a, b in wrong]
    if not (np.isfinite(ratios[0]) and ratios[0] and np.allclose(ratios, ratios[0], atol=0)):
        return ""
    if np.isclose(ratios[0], -1):
        return " Only the sign is wrong."
    return f" Each is {ratios[0]:.4g} times what it should be." if len(ratios) > 1 else ""

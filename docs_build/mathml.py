"""A Markdown extension that turns `$...$` and `$$...$$` into MathML. Bad LaTeX fails the build."""

import re

from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor
from math_core import LatexError, LatexToMathML

# SymPy prints Subs with \substack.
CONVERTER = LatexToMathML(macros={"substack": r"\begin{matrix}#1\end{matrix}"}, fancy_error=False)

MATH = re.compile(
    r"""
      (?P<ticks>`+).+?(?P=ticks) | <(?P<tag>pre|code|svg)\b.*?</(?P=tag)> | \\\$   # dollars that are not math
    | \$\$(?P<display>.+?)\$\$
    | \$(?P<inline>(?:\\.|\n(?!\n)|[^\\$\n])+)\$(?P<stop>[.,;:?]?)   # kept on the formula's line
    """,
    re.S | re.X,
)


class MathPreprocessor(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        return MATH.sub(self.replace, "\n".join(lines)).split("\n")

    def replace(self, match: re.Match) -> str:
        latex = match["display"] or match["inline"]
        if latex is None:
            return match[0]
        latex = re.sub(r"\n *> ?", "\n", latex)  # a formula of several lines inside a quotation
        try:
            mathml = CONVERTER.convert_with_local_state(latex, displaystyle=bool(match["display"]))
        except LatexError as error:
            raise ValueError(f"cannot typeset {match[0]}: {error}") from None
        mathml = re.sub("<mo>(?=[′″‴⁗])", '<mo class="prime">', mathml)  # for site.css to place
        mathml = mathml.replace(
            '<mo stretchy="true">\u0332</mo></mover>', '<mo class="overline"></mo></mover>'
        )
        # Over a short letter the smallest radical would hang below the line, so give it a capital's height.
        mathml = mathml.replace("<msqrt>", '<msqrt><mspace height="0.75em"></mspace>')
        kind = "display-math" if match["display"] else "inline-math"
        return self.md.htmlStash.store(f'<span class="{kind}">{mathml}{match["stop"] or ""}</span>')


class MathExtension(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.ESCAPED_CHARS.append("$")
        # After fenced code (25) is set aside, and before HTML (20), tables or emphasis can cut a formula up.
        md.preprocessors.register(MathPreprocessor(md), "mathml", 22)


def makeExtension(**options: object) -> MathExtension:
    return MathExtension(**options)

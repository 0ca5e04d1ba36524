"""The two ways to write a derivation. They have the same methods, so one layout serves both."""

from minigrad.derivations.latex import Latex
from minigrad.derivations.text import Text

Style = Text | Latex

"""`y += 1` on a traced value makes a new value. This file catches code that counted on NumPy's way.

In NumPy the change would show through every other name for `y` and every view of it. Those names would
now be out of date, so they are moved to a closed trace that raises when they are used.
"""

import math
import weakref

from minigrad.backends import Array
from minigrad.core.tracer import Trace, Tracer, innermost, library
from minigrad.errors import ExpiredValueError
from minigrad.source import user_line


class _Overwritten(Trace):
    def __init__(self) -> None:
        self.level, self.closed, self.line = math.inf, True, user_line()

    def release(self, tracer: Tracer) -> Array:
        raise ExpiredValueError(
            f"This value is out of date. In NumPy it would have been changed in place at {self.line}\n"
            "but on a traced value that line only rebinds one name. Write `y = y + ...` there to keep "
            "the old value, or go on with the name that was assigned."
        )


def mark_view(view: Tracer, source: Tracer) -> None:
    if not view.shape:  # A single entry comes out as a scalar, which is a copy.
        return
    if source.views is None:
        source.views = [weakref.ref(source)]
    if source.copied_from is not None:
        view.copied_from = source.copied_from
    view.views = source.views
    view.views.append(weakref.ref(view))


def gathered_view(view: Array, source: Array) -> Array:
    """Note that `view` is a copy here, where NumPy's would read the memory of `source`."""
    if isinstance(view, Tracer):
        view.copied_from = innermost(source)
    return view


def is_mutable(x: Tracer) -> bool:
    """Whether NumPy's `+=` would work in place. On scalars it rebinds, as we do."""
    return bool(x.shape) or x.views is not None


def is_overwritten(x: Tracer) -> bool:
    return isinstance(x.owner, _Overwritten)


def overwrite(x: Tracer) -> None:
    """Put `x`, and each view that overlaps it, out of date."""
    overwritten, memory, xp = _Overwritten(), innermost(x), library(x)
    for reference in x.views or ():
        view = reference()
        if view is None or view.owner.closed:
            continue
        if any(m is not None and xp.shares_memory(memory, m) for m in (innermost(view), view.copied_from)):
            view.owner = overwritten
    x.owner = overwritten

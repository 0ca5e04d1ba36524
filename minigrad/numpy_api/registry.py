"""The table from NumPy's function names to our versions, and the refusal of all that is not in it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from minigrad.backends import Array
from minigrad.core.tracer import Tracer
from minigrad.errors import LostDerivativeError, MinigradError, UnsupportedError
from minigrad.numpy_api.views import mark_view

F = TypeVar("F", bound=Callable[..., Any])


class Entry(NamedTuple):
    function: Callable[..., Any]
    view: bool
    """Whether NumPy's result may share memory with its argument."""


FUNCTIONS: dict[str, Entry] = {}

# Keywords that ask for nothing. Library code often passes them on.
_DEFAULTS = {
    "out": None,
    "where": True,
    "dtype": None,
    "subok": False,
    "casting": "same_kind",
    "device": None,
}

# Functions that have no rule, and a close relative that has.
_INSTEAD = {
    "copyto": "It writes in place, as np.full_like(plain, x) does too. Use np.broadcast_to(x, shape).",
    "fill_diagonal": "It writes in place. Use a = mg.at(a)[np.diag_indices_from(a)].set(x).",
    **dict.fromkeys(["put", "put_along_axis"], "It writes in place. Use a = mg.at(a)[i].set(x)."),
    **dict.fromkeys(["place", "putmask"], "It writes in place. Use a = np.where(mask, x, a)."),
    **dict.fromkeys(["piecewise", "choose"], "Use np.select or np.where."),
    "partition": "Use np.sort.",
    "argpartition": "Use np.argsort.",
}


def implements(*names: str, view: bool = False) -> Callable[[F], F]:
    """Register a function under NumPy's names for it. Its signature is the list of keywords we honour."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, Entry(function, view)))
        return function

    return register


def spelled(name: str) -> str:
    return name if name.startswith(("scipy.", "<")) else f"np.{name}"


def call(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Do what NumPy's function `name` does, for arguments that hold traced values."""
    if name in _INSTEAD:
        raise UnsupportedError(f"minigrad has no derivative rule for {spelled(name)}. {_INSTEAD[name]}")
    if name not in FUNCTIONS:
        raise UnsupportedError(
            f"minigrad has no derivative rule for {spelled(name)}. Write it with supported functions, "
            "give it a rule with mg.primitive, or apply it to mg.stop_gradient(x) if a constant is meant."
        )
    function, view = FUNCTIONS[name]
    if not _DEFAULTS.keys().isdisjoint(keywords):
        keywords = {k: v for k, v in keywords.items() if k not in _DEFAULTS or v is not _DEFAULTS[k]}
        if "out" in keywords:
            raise LostDerivativeError(
                f"{spelled(name)} was asked to write into an array, by out= or by `plain += traced`, "
                "and that array cannot carry a derivative. Make a new one: write `a = a + x`, and drop out=."
            )
    try:
        result = function(*args, **keywords)
    except TypeError as error:
        if not isinstance(error, MinigradError):
            _check_signature(name, function, args, keywords)
        raise
    given = (*args, *keywords.values())
    if isinstance(result, Tracer):
        return _own_identity(result, given, view)
    if type(result) in (list, tuple):
        return type(result)(_own_identity(part, given, view) for part in result)
    return result


def _own_identity(result: Array, given: tuple[Any, ...], view: bool) -> Array:
    # Where NumPy copies, we may have handed the argument back. A later `+=` must tell the two apart.
    if isinstance(result, Tracer):
        result = result._twin()
        for source in given if view else ():
            if isinstance(source, Tracer):
                mark_view(result, source)
    return result


def _check_signature(name: str, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise UnsupportedError(
            f"{spelled(name)} on a traced value: {error}. minigrad refuses an argument that it would have "
            f"to ignore. It honours: {', '.join(signature.parameters)}."
        ) from None

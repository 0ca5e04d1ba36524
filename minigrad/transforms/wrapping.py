"""Names for the functions that transforms return and for their arguments, so that messages can use them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minigrad.errors import UnsupportedError
from minigrad.source import name_of

F = TypeVar("F", bound=Callable[..., Any])


def named_after(f: Callable[..., Any], transform: str = "") -> Callable[[F], F]:
    """Give a transformed function the signature of `f`, and a name such as `grad(loss)`."""
    if not callable(f):
        raise UnsupportedError(
            f"A transform takes a function, but got {type(f).__name__}. "
            "Pass the function itself and call the result: mg.grad(f)(x), not mg.grad(f(x))."
        )

    def rename(transformed: F) -> F:
        transformed.__name__ = transformed.__qualname__ = (
            f"{transform}({name_of(f)})" if transform else name_of(f)
        )
        transformed.__wrapped__ = f  # type: ignore[attr-defined]
        return transformed

    return rename


def argument_names(f: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """What `f` calls each of these positional arguments."""
    f = inspect.unwrap(f)
    if inspect.isfunction(f):  # The usual case, without the cost of a full signature.
        names = list(f.__code__.co_varnames[: f.__code__.co_argcount])
    else:
        try:
            parameters = inspect.signature(f).parameters.values()
            names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        except (TypeError, ValueError):
            names = []
    return names[: len(args)] + [f"args[{n}]" for n in range(len(names), len(args))]

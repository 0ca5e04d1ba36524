"""How a wrapped function looks from outside: its name, its arguments' names, and how it is pickled."""

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from minigrad.core.tree import Structure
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
        name = f"{transform}({name_of(f)})" if transform else name_of(f)
        transformed.__name__ = transformed.__qualname__ = name
        transformed.__wrapped__ = f  # type: ignore[attr-defined]
        return transformed

    return rename


class Decorated:
    """A function with a decorator of ours. It is pickled by name wherever a plain function would be."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        f = getattr(self, "__wrapped__", None)
        module, name = getattr(f, "__module__", None) or "__main__", getattr(f, "__qualname__", "")
        # A worker cannot import a notebook, nor a module that cloudpickle was told to send along.
        sent = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", lambda: ())()
        is_there = not any(f"{module}.".startswith(f"{other}.") for other in ("__main__", *sent))
        if is_there and getattr(sys.modules.get(module), name, None) is self:
            return _imported, (module, name)
        return super().__reduce_ex__(protocol)


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def argument_names(f: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """What `f` calls each of these positional arguments."""
    f, bound = inspect.unwrap(f), 0
    if type(f) is partial and inspect.isfunction(inner := inspect.unwrap(f.func)):
        bound, f = len(f.args), inner
    if inspect.isfunction(f):  # The usual case, without the cost of a full signature.
        names = list(f.__code__.co_varnames[bound : f.__code__.co_argcount])
    else:
        try:
            parameters = inspect.signature(f).parameters.values()
            names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        except (TypeError, ValueError):
            names = []
    return names[: len(args)] + [f"args[{n}]" for n in range(len(names), len(args))]


def leaf_names(f: Callable[..., Any], arguments: Structure) -> list[str]:
    """How the code of `f` would spell each leaf of its positional arguments: `params['w']`."""
    pairs = zip(argument_names(f, arguments.children), arguments.children, strict=True)
    return [path for name, argument in pairs for path in argument.paths(name)]

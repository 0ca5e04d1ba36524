"""Writes a module's reference from the signatures and docstrings of the names in its `__all__`."""

import inspect
import re
import textwrap
from types import ModuleType

from IPython.display import Markdown

from docs_build.render import fenced

DOCTEST = re.compile(r"^ *>>> .*(?:\n *\S.*)*", re.M)


def reference(module: ModuleType, prefix: str) -> Markdown:
    """One section for each public name, written as a user would spell it: `prefix.name`."""
    sections = []
    for name in sorted(module.__all__, key=lambda name: name.endswith("Error")):  # errors last
        thing = getattr(module, name)
        if callable(thing):
            sections += _describe(thing, f"{prefix}.{name}", f"## `{name}`")
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            for member, value in _members(thing):
                sections += _describe(value, f"{name}.{member}", f"### `{name}.{member}`")
    return Markdown("\n\n".join(sections))


def _members(cls: type) -> list[tuple[str, object]]:
    return [
        (name, value)
        for name, value in inspect.getmembers(cls)
        if not name.startswith("_")
        and (inspect.isfunction(value) or isinstance(value, property))
        and inspect.getdoc(value)
    ]


def _describe(thing: object, name: str, heading: str) -> list[str]:
    doc = inspect.getdoc(thing)
    if not doc:
        raise ValueError(f"{name} is public, so it needs a docstring")
    doc = DOCTEST.sub(lambda example: "\n" + fenced(textwrap.dedent(example[0]), "pycon"), doc)
    return [heading, fenced(_signature(thing, name), "{ .python .signature .no-copy }"), doc]


def _signature(thing: object, name: str) -> str:
    if isinstance(thing, property):
        return name
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return f"class {name}({', '.join(base.__name__ for base in thing.__bases__)})"
    # Nearly every annotation says "any array or tree", which only makes a signature harder to read.
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"

"""Turns a NumPy function and one line of CuPy's parameters into a function on device arrays.

In a line such as "@a, axis=, *, dtype=", a trailing `=` marks an optional parameter (NumPy supplies the
default), `*` starts the keyword-only ones, and a leading sign says what CuPy takes there:

    @   a device array
    ~   a device array, a scalar or None
    &   a sequence of device arrays
    ^   any array or list: CuPy copies it to the device without being asked
    #   indices, on the device or on the host
    ?   anything, since only its shape and dtype are read

A parameter without a sign takes no device array.
"""

from inspect import Parameter, Signature

import numpy as np

from .array import ndarray, unwrap, unwrap_any, unwrap_operand, wrap


def _setting(x):
    if isinstance(x, ndarray):
        raise TypeError("Unsupported type cupy.ndarray: expected a host value")
    return x


_CONVERTERS = {
    "@": unwrap,
    "~": lambda x: x if x is None else unwrap_operand(x),
    "&": lambda arrays: [unwrap(x) for x in arrays],
    "^": unwrap_any,
    "#": lambda x: unwrap_any(x, "index_uploads"),
    "?": lambda x: x._data if isinstance(x, ndarray) else x,
}


def lift(host, line, returns_arrays=True):
    signature, converters = _parse(line)

    def function(*args, **kwargs):
        positional, keywords = [], {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            parameter, convert = signature.parameters[name], converters[name]
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += map(convert, value)
            elif parameter.default is Parameter.empty:
                positional.append(convert(value))
            elif value is not None or convert is _setting:
                keywords[name] = convert(value)
        with np.errstate(all="ignore"):
            result = host(*positional, **keywords)
        return wrap(result, [*args, *kwargs.values()]) if returns_arrays else result

    function.__name__ = function.__qualname__ = host.__name__
    function.__signature__ = signature
    return function


def lift_table(table, find_host, returns_arrays=True):
    """Lift each of the space-separated names in each key of `table`."""
    return {
        name: lift(find_host(name), line, returns_arrays)
        for names, line in table.items()
        for name in names.split()
    }


def _parse(line):
    parameters, converters = [], {}
    kind = Parameter.POSITIONAL_OR_KEYWORD
    for word in line.split(", "):
        name = word.strip("".join(_CONVERTERS) + "*=")
        if "*" in word:
            kind = Parameter.KEYWORD_ONLY
        if name:
            default = ... if word.endswith("=") else Parameter.empty
            parameters.append(
                Parameter(name, Parameter.VAR_POSITIONAL if "*" in word else kind, default=default)
            )
            converters[name] = _CONVERTERS.get(word[0], _setting)
    return Signature(parameters), converters

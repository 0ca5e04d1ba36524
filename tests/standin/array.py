"""The device array, and the ways in which data enters and leaves it."""

from types import SimpleNamespace

import numpy as np

from .counts import record, record_download
from .modules import MODULES, cupy, cupyx

_SCALARS = {bool, int, float, complex} | {np.dtype(code).type for code in "?bhilqBHILQefdFD"}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_WITHOUT_IN_PLACE = {"matmul": np.matmul, "divmod": np.divmod}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


class ndarray:
    """Holds a NumPy array without being one, so that NumPy cannot read it by accident.

    Indexing and the methods that mirror functions are added in functions.py.
    """

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_data", "base")
    __array_priority__ = 100
    __hash__ = None

    device = SimpleNamespace(id=0)
    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    strides = property(lambda self: self._data.strides)
    itemsize = property(lambda self: self._data.itemsize)
    nbytes = property(lambda self: self._data.nbytes)
    data = property(lambda self: SimpleNamespace(ptr=self._data.ctypes.data))
    T = property(lambda self: wrap(self._data.T, [self]))
    mT = property(lambda self: wrap(self._data.mT, [self]))
    real = property(lambda self: wrap(self._data.real, [self]))
    imag = property(lambda self: wrap(self._data.imag, [self]))

    @property
    def flags(self):
        flags = self._data.flags
        return SimpleNamespace(
            c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous, owndata=self.base is None
        )

    def get(self, stream=None, order="C"):
        return _download(self, "get", order)

    def item(self):
        return _download(self, "item").item()

    def tolist(self):
        return _download(self, "tolist").tolist()

    def tobytes(self, order="C"):
        return _download(self, "tobytes", "A").tobytes(order)

    def __bool__(self):
        return bool(_download(self, "bool"))

    def __int__(self):
        return int(_download(self, "int"))

    def __float__(self):
        return float(_download(self, "float"))

    def __complex__(self):
        return complex(_download(self, "complex"))

    def __repr__(self):
        return repr(_download(self, "repr"))

    def __str__(self):
        return str(_download(self, "str"))

    def __format__(self, spec):
        return format(_download(self, "format"), spec)

    def __reduce__(self):
        return upload, (_download(self, "pickle"),)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        outputs = kwargs.get("out", ())
        name = ufunc.__name__
        ours = getattr(cupy, name, None) or getattr(cupyx.scipy.special, name, None)
        # A NumPy array is taken on only to be refused; an unknown type gets its own turn.
        known = all(is_scalar(x) or isinstance(x, ndarray | np.ndarray) for x in inputs + outputs)
        if ours is None or not known:
            return NotImplemented
        if outputs:
            (kwargs["out"],) = outputs
        if ufunc in _COMPARISONS.values():
            # NumPy turns its scalars into 0-d arrays before it compares them.
            inputs = [x.item() if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        return getattr(ours, method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        module = MODULES.get(function.__module__.replace("numpy", "cupy", 1))
        ours = getattr(module, function.__name__, None)
        if ours is None or not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
            return NotImplemented
        return ours(*args, **kwargs)


def is_scalar(x):
    return type(x) in _SCALARS


def unwrap(x):
    """The data of an argument that has to be a device array."""
    if not isinstance(x, ndarray):
        raise TypeError(f"Unsupported type {type(x)}: expected a cupy.ndarray")
    return x._data


def unwrap_operand(x):
    """The data of an argument that may also be a scalar."""
    return x if is_scalar(x) else unwrap(x)


def unwrap_any(x, counter="to_device"):
    """The data of an argument that CuPy would copy to the device without being asked."""
    if isinstance(x, ndarray):
        return x._data
    if _all_on_device(x):
        return np.array([unwrap_any(entry) for entry in x])
    data = np.array(x)
    if data.ndim:  # a single number travels as a kernel's argument
        record("upload", counter)
    return data


def upload(x):
    return wrap(unwrap_any(x), [x])


def wrap(result, arguments=()):
    """Make device arrays of NumPy's result, keeping track of which of the arguments it is, or views."""
    if isinstance(result, list | tuple):
        # CuPy's results are plain tuples where NumPy's have named fields.
        return (list if isinstance(result, list) else tuple)(wrap(entry, arguments) for entry in result)
    if result is None:
        return None
    data = np.asarray(result)
    if data.dtype.type not in _SCALARS:
        raise ValueError(f"Unsupported dtype {data.dtype}")
    array = ndarray()
    array._data, array.base = data, None
    for argument in arguments:
        if isinstance(argument, ndarray):
            if argument._data is data:
                return argument
            if _owner(argument._data) is _owner(data):
                array.base = argument if argument.base is None else argument.base
    return array


def _owner(data):
    return data if data.base is None else data.base


def _all_on_device(x):
    if isinstance(x, list | tuple):
        return len(x) > 0 and all(map(_all_on_device, x))
    return isinstance(x, ndarray)


def _download(array, cause, order="C"):
    record_download(cause, array.size)
    return array._data.copy(order)


def _operator(ufunc, reflected=False):
    def operate(self, other):
        if hasattr(other, "__array_ufunc__"):
            defers = other.__array_ufunc__ is None
        else:
            defers = getattr(other, "__array_priority__", 0) > self.__array_priority__
        if defers:
            return NotImplemented
        if other is None and ufunc in (np.equal, np.not_equal):
            return wrap(np.full(self.shape, ufunc is np.not_equal))
        # Through NumPy's ufunc, which offers the operation to the other operand's __array_ufunc__.
        return ufunc(other, self) if reflected else ufunc(self, other)

    return operate


def _in_place_operator(ufunc):
    # Straight to CuPy's ufunc: here the other operand's __array_ufunc__ is never asked.
    return lambda self, other: getattr(cupy, ufunc.__name__)(self, other, self)


def _unary_operator(ufunc):
    return lambda self: ufunc(self)


for _name, _ufunc in (_ARITHMETIC | _WITHOUT_IN_PLACE).items():
    setattr(ndarray, f"__{_name}__", _operator(_ufunc))
    setattr(ndarray, f"__r{_name}__", _operator(_ufunc, reflected=True))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(ndarray, f"__i{_name}__", _in_place_operator(_ufunc))
for _name, _ufunc in _COMPARISONS.items():
    setattr(ndarray, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in _UNARY.items():
    setattr(ndarray, f"__{_name}__", _unary_operator(_ufunc))

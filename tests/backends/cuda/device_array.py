"""An array with no more of CuPy's interface than caffe-py needs, and stricter than CuPy."""

import functools
import inspect
import operator

import numpy as np

METHODS = {
    "all any max min": "axis=None, out=None, keepdims=False",
    "argmax argmin": "axis=None, *, keepdims=False",
    "mean prod sum": "axis=None, dtype=None, out=None, keepdims=False",
    "astype": "dtype, *, copy=True",
    "clip": "min=None, max=None, out=None",
    "copy nonzero ravel": "",
    "cumsum cumprod": "axis=None, dtype=None",
    "dot": "b",
    "repeat": "repeats, axis=None",
    "reshape": "*shape",
    "swapaxes": "axis1, axis2",
    "take": "indices, axis=None",
    "transpose": "*axes",
}
"""Names, and the parameters that they take."""

_BINARY = "add sub mul truediv floordiv mod pow and or xor matmul"
_OTHER_OPERATORS = "lt le gt ge eq ne neg abs invert"


class DeviceArray:
    __slots__ = ("_values",)
    __hash__ = None

    def __init__(self, values):
        self._values = np.asarray(values)
        assert self._values.dtype.kind in "biuf"

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        """As with CuPy, NumPy's ufuncs run on the device."""
        if method != "__call__" or ufunc.__name__ not in UFUNCS:
            return NotImplemented
        return UFUNCS[ufunc.__name__](*inputs, **options)

    def __repr__(self):
        return f"DeviceArray({self.shape}, {self.dtype})"

    def __format__(self, specification):
        return format(self._values, specification)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return DeviceArray(self._values[_index(index)])

    def __setitem__(self, index, value):
        index, value = _index(index), operand(value)
        target = self._values[index]
        if np.shares_memory(target, value) and target.ctypes.data != value.ctypes.data:
            raise ValueError("A GPU does not copy between overlapping arrays in order.")
        value = np.broadcast_to(value, target.shape).astype(self.dtype)
        self._values[index] = value
        is_scatter = any(isinstance(part, np.ndarray) for part in index)
        if is_scatter and not np.array_equal(self._values[index], value, equal_nan=True):
            raise IndexError("On a GPU, any of the values for a repeated index may win.")

    def fill(self, value):
        self._values.fill(operand(value))

    def get(self):
        return self._values.copy()

    def set(self, arr):
        assert isinstance(arr, np.ndarray) and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        self._values[...] = arr

    @property
    def T(self):
        return DeviceArray(self._values.T)


def operand(value):
    """What NumPy computes with, for a device array or a scalar."""
    if isinstance(value, DeviceArray):
        return value._values
    if isinstance(value, np.ndarray | list | tuple | range):
        raise TypeError(f"A host {type(value).__name__} is mixed with device arrays.")
    return value


def _index(index):
    parts = tuple(map(operand, index if isinstance(index, tuple) else (index,)))
    # In CuPy one element is a view without axes, which an ellipsis makes it in NumPy too.
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _unwrapped(value):
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else operand(value)


def _wrapped(result, arguments=()):
    if isinstance(result, list | tuple):
        return type(result)(map(_wrapped, result))
    for argument in arguments:
        if isinstance(argument, DeviceArray) and argument._values is result:
            return argument
    return None if result is None else DeviceArray(result)


def signature_of(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None"))


_SEQUENCES = {"tup", "shape", "axes", "axis", "dimensions", "pad_width", "indices_or_sections"}
_ARRAYS = {"self", "a", "array", "ary", "condition", "dst", "indices", "prototype", "tup"}


def on_device(function, parameters):
    """NumPy's `function`, taking only `parameters`, and only device arrays. A GPU never warns."""
    signature = signature_of(parameters)

    def call(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if name not in _SEQUENCES | {"operands"}:
                operand(value)
            members = value if name == "tup" else [value]
            if name in _ARRAYS and not all(isinstance(m, DeviceArray) for m in members):
                raise TypeError(f"{name} must be on the device, but is {value!r}.")
        with np.errstate(all="ignore"):
            result = function(*_unwrapped(args), **{k: _unwrapped(v) for k, v in kwargs.items()})
        return _wrapped(result, (*args, *kwargs.values()))

    call.__signature__ = signature
    return call


_UFUNC_PARAMETERS = {
    "abs absolute ceil exp expm1 floor isfinite isnan log log1p sign sqrt square tanh trunc": "x",
    "add divide fmax maximum minimum multiply power subtract": "x, y",
}
UFUNCS = {
    name: on_device(getattr(np, name), f"{operands}, /, out=None, *, dtype=None")
    for names, operands in _UFUNC_PARAMETERS.items()
    for name in names.split()
}


def _read(function):
    return lambda self: function(self._values)


def _swapped(function, a, b):
    return function(b, a)


def _complete(define):
    for names, parameters in METHODS.items():
        for name in names.split():
            define(name, on_device(getattr(np.ndarray, name), f"self, {parameters}"))
    for name in f"{_BINARY} {_OTHER_OPERATORS}".split():
        define(f"__{name}__", on_device(getattr(operator, f"__{name}__"), "self, other=None"))
    for name in _BINARY.split():
        reflected = functools.partial(_swapped, getattr(operator, f"__{name}__"))
        define(f"__r{name}__", on_device(reflected, "self, other"))
        define(f"__i{name}__", on_device(getattr(operator, f"__i{name}__"), "self, other"))
    for name in ("shape", "dtype", "size", "ndim", "flags"):
        define(name, property(_read(operator.attrgetter(name))))
    for function in (bool, int, float, len):
        define(f"__{function.__name__}__", _read(function))
    for name in ("item", "tolist"):
        define(name, _read(operator.methodcaller(name)))


_complete(functools.partial(setattr, DeviceArray))

"""Seeded damage to messages, arrays, cfgs and bytes that leaves most of each intact."""

import math
import re

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

INTEGERS = [
    0,
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    17,
    -1,
    -2,
    -5,
    100,
    1000,
    65536,
    2**31 - 1,
    2**32 - 1,
    -(2**31),
]
REALS = [0.0, 1.0, -1.0, 0.5, 2.0, 1e-30, 1e9, 1e38, -1e38, math.nan, math.inf, -math.inf]
# These lead to files and modules outside the net.
_PLACES = {
    "source",
    "save_output_param",
    "save_file",
    "file_name",
    "python_param",
    "layers",
    "snapshot_prefix",
    "solver_mode",
}
_RANGES = {
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_UINT64: range(2**64),
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
}


def _holds_list(message, field):
    return hasattr(getattr(message, field.name), "append")


def _value(field, rng):
    if field.cpp_type == Field.CPPTYPE_ENUM:
        return rng.choice(field.enum_type.values).number
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return rng.random() < 0.5
    if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
        return rng.choice(REALS)
    if field.cpp_type == Field.CPPTYPE_STRING:
        text = rng.choice(["", "x", "y", "gaussian", "bilinear", "positive_unitball", "\x1b[2J"])
        return text.encode() if field.type == Field.TYPE_BYTES else text
    return rng.choice([n for n in INTEGERS if n in _RANGES.get(field.cpp_type, INTEGERS)])


def mutate_message(message, rng, stated_share=0.6):
    """Set, drop or repeat one field, at any depth."""
    stated = [field for field, _ in message.ListFields()]
    fields = stated if stated and rng.random() < stated_share else message.DESCRIPTOR.fields
    field = rng.choice(list(fields))
    if field.name in _PLACES:
        return
    value, action = getattr(message, field.name), rng.random()
    if action < 0.08:
        message.ClearField(field.name)
    elif not _holds_list(message, field):
        if field.message_type:
            mutate_message(value, rng)
        else:
            setattr(message, field.name, _value(field, rng))
    elif value and action < 0.2:
        del value[rng.randrange(len(value))]
    elif value and action < 0.32:
        value.append(rng.choice(value))
    elif field.message_type:
        mutate_message(rng.choice(value) if value else value.add(), rng)
    elif value:
        value[rng.randrange(len(value))] = _value(field, rng)
    else:
        value.append(_value(field, rng))


def mutate_net(net, types, rng):
    """Change one layer: its settings, its type, its wiring, or the shape of an input."""
    inputs = [layer for layer in net.layer if layer.input_param.shape]
    layer = rng.choice([layer for layer in net.layer if layer.type != "Input"] or net.layer)
    settings = [value for field, value in layer.ListFields() if field.name.endswith("_param")]
    action = rng.random()
    if action < 0.5 and settings:
        mutate_message(rng.choice(settings), rng)
    elif action < 0.6:
        layer.type = rng.choice(types)
    elif action < 0.7:
        mutate_message(layer, rng, stated_share=0.9)
    elif action < 0.74 and layer.bottom and layer.top:
        layer.top[0] = layer.bottom[0]
    elif action < 0.78:
        layer.top.append("another")
    elif inputs:
        # The same change to all inputs keeps them fitting each other.
        axis, length, kind = rng.randrange(4), rng.choice([0, 0, 1, 1, *INTEGERS]), rng.random()
        for source in inputs if rng.random() < 0.5 else [rng.choice(inputs)]:
            dims = source.input_param.shape[0].dim
            if kind < 0.15 or not dims:
                dims.append(1)
            elif kind < 0.35:
                del dims[axis:]
            else:
                dims[axis % len(dims)] = length


def resizer(rng):
    """What a script might do to its inputs' shapes after the net is built."""
    axis, length, kind = rng.randrange(4), rng.choice([0, 1, 2, 3, 9]), rng.random()

    def resize(shape):
        if rng.random() < 0.2:
            return shape
        if kind < 0.3 or not shape:
            return shape[:axis] if kind < 0.15 else (*shape, 1)
        return tuple(length if i == axis % len(shape) else n for i, n in enumerate(shape))

    return resize


def spoil(array, rng):
    """A copy in which one value, or all, are extreme."""
    array = np.array(array, np.float32)
    if array.size:
        array.flat[rng.randrange(array.size) if rng.random() < 0.8 else ...] = rng.choice(REALS)
    return array


def mutate_array(array, rng):
    if array.dtype.kind not in "fiu" or array.ndim == 0:
        return np.array(mutate_numbers(str(array), rng))
    changes = [array[:0], array[..., :-1], array.ravel(), array.T, array[None], array.flat[0]]
    changes += [array.astype(kind) for kind in ("f2", ">f8", "i1", "?", "c8", "S1")]
    return rng.choice(changes) if rng.random() < 0.6 else spoil(array, rng)


def mutate_numbers(text, rng):
    """Replace one number of a text, or drop or repeat one line."""
    numbers, lines = list(re.finditer(r"-?[\d.]+", text)), text.splitlines(keepends=True)
    if numbers and rng.random() < 0.75:
        start, end = rng.choice(numbers).span()
        return f"{text[:start]}{rng.choice(INTEGERS + REALS)}{text[end:]}"
    at = rng.randrange(len(lines) + 1)
    return "".join(lines[:at] + lines[max(at + rng.choice([-1, 1]), 0) :])


def mutate_bytes(content, rng):
    at = rng.randrange(len(content) + 1)
    piece = rng.choice([b"", rng.randbytes(1), b"\xff" * 4, bytes(4)])
    return content[:at] + piece + content[at + rng.choice([len(piece), 1, len(content)]) :]

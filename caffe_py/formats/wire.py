"""Protobuf's binary encoding, for messages that are mostly floats.

The protobuf library hands over a repeated field one Python float at a time, and rejects a whole
file if a fork has reused a field number. Here a field is a view of its bytes, read only if wanted.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

Chunk = bytes | memoryview

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class WireError(ValueError):
    """Bytes are not the message that was expected. The text completes "The file is ..."."""


class Fields:
    """One level of a message."""

    def __init__(self, content: Chunk) -> None:
        self._values: defaultdict[int, list[int | memoryview]] = defaultdict(list)
        view = memoryview(content)
        position = 0
        while position < len(view):
            start = position
            tag, position = _read_varint(view, position)
            number, wire_type = divmod(tag, 8)
            value: int | memoryview
            if number == 0 or wire_type not in (_VARINT, _DELIMITED, *_FIXED_WIDTHS):
                raise WireError("damaged, or of another format")
            if wire_type == _VARINT:
                value, position = _read_varint(view, position)
            elif wire_type == _DELIMITED:
                size, position = _read_varint(view, position)
                value, position = _read_bytes(view, position, size)
            elif position == start + 1:
                value, position = _read_run(view, start, _FIXED_WIDTHS[wire_type])
            else:
                value, position = _read_bytes(view, position, _FIXED_WIDTHS[wire_type])
            self._values[number].append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._values

    def chunks(self, number: int) -> list[memoryview]:
        """Each occurrence of a string, message or floating-point field."""
        values = self._values.get(number, [])
        chunks = [value for value in values if isinstance(value, memoryview)]
        if len(chunks) != len(values):
            raise WireError("damaged, or of another format")
        return chunks

    def joined(self, number: int) -> Chunk:
        """All occurrences together: a repeated field's values, or a message's merged parts."""
        chunks = self.chunks(number)
        return chunks[0] if len(chunks) == 1 else b"".join(chunks)

    def text(self, number: int) -> str:
        chunks = self.chunks(number)
        return str(chunks[-1], "utf-8", "backslashreplace") if chunks else ""

    def integers(self, number: int) -> list[int]:
        """Packed or not. Negative values come back as huge ones."""
        integers = []
        for value in self._values.get(number, []):
            if isinstance(value, int):
                integers.append(value)
                continue
            position = 0
            while position < len(value):
                integer, position = _read_varint(value, position)
                integers.append(integer)
        return integers

    def integer(self, number: int) -> int:
        return [0, *self.integers(number)][-1]


def delimited(number: int, chunks: Sequence[Chunk]) -> list[Chunk]:
    """Encode the field whose content is `chunks`, without copying them."""
    return [_varint(number * 8 + _DELIMITED) + _varint(sum(map(len, chunks))), *chunks]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def _read_varint(view: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position == len(view):
            raise WireError("truncated or damaged: it ends in the middle of a number")
        byte = view[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise WireError("damaged, or of another format")


def _read_bytes(view: memoryview, position: int, size: int) -> tuple[memoryview, int]:
    end = position + size
    if end > len(view):
        raise WireError(f"truncated or damaged: at least {end - len(view):,} bytes are missing")
    return view[position:end], end


def _read_run(view: memoryview, start: int, width: int) -> tuple[memoryview, int]:
    """The values of consecutive fields with the one-byte tag at `start`: unpacked floats."""
    first, end = _read_bytes(view, start + 1, width)
    if end == len(view) or view[end] != view[start]:
        return first, end
    record = np.dtype([("tag", "u1"), ("value", f"<u{width}")])
    records = np.frombuffer(view, record, (len(view) - start) // record.itemsize, start)
    count = 1
    while count < len(records):  # doubling keeps the search proportional to the run
        same = records["tag"][count : 2 * count] == view[start]
        if not same.all():
            count += int(same.argmin())
            break
        count += len(same)
    return memoryview(records["value"][:count].tobytes()), start + count * record.itemsize

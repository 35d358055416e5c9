"""The arrays of an .npz, read without copies, and on another thread while the net starts up.

That is worth about 8% of the time of SSD300's check, against reading them through zipfile alone.
"""

import io
import struct
import zipfile
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ...errors import FormatError
from ...runtime.device import Array
from .arrays import Stored, read_npy_stream, reading

_BYTES_READ_AHEAD = 256 << 20
_LONGEST_NPY_HEADER = 1 << 14
_ENCRYPTED = 1
_LOCAL_HEADER = struct.Struct("<26xHH")
"""Comes before each member, and ends in the lengths of the two fields that follow it."""


class Archive:
    def __init__(self, path: Path) -> None:
        self.path, self._size = path, path.stat().st_size
        self._zip = zipfile.ZipFile(path)
        self.members = {info.filename: info for info in self._zip.infolist()}
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[str, Future[Array]] = {}
        room = _BYTES_READ_AHEAD
        for member, info in self.members.items():
            if self._is_plain(info) and (room := room - info.file_size) >= 0:
                self._ahead[member] = self._reader.submit(self._content, info)

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self._ahead.clear()
        self._zip.close()

    def read(self, member: str) -> Stored:
        info, source = self.members[member], f"{member} in {self.path}"
        if info.flag_bits & _ENCRYPTED:
            raise FormatError(f"{source} is encrypted.")
        with reading(source):
            if not self._is_plain(info):
                with self._zip.open(info) as stream:
                    return read_npy_stream(stream, info.file_size, source)
            ahead = self._ahead.pop(member, None)
            content = self._content(info) if ahead is None or ahead.cancel() else ahead.result()
            header = io.BytesIO(content[:_LONGEST_NPY_HEADER].data)
            return read_npy_stream(header, content.size, source, content)

    def _is_plain(self, info: zipfile.ZipInfo) -> bool:
        return info.compress_type == zipfile.ZIP_STORED and info.file_size <= self._size

    def _content(self, info: zipfile.ZipInfo) -> Array:
        """A plain member's bytes. zipfile would copy them twice, to memory that is read-only."""
        content = np.empty(info.file_size, np.uint8)
        with self.path.open("rb") as stream:
            stream.seek(info.header_offset)
            header = stream.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
            stream.seek(sum(_LOCAL_HEADER.unpack(header)), io.SEEK_CUR)
            count = stream.readinto(content.data)
        if count != content.size or zlib.crc32(content.data) != info.CRC:
            raise zipfile.BadZipFile("Bad CRC-32")
        return content

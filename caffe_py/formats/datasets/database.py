"""LMDB and LevelDB databases: records in the order of their keys."""

import itertools
import os
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from ...errors import FormatError
from ...runtime.extras import require
from ...runtime.files import StrPath

Entry = tuple[bytes, bytes]
_Identity = tuple[int, int, int]

_KEYS_PER_SCAN = 256
_ENTRIES_PER_WRITE = 256


class _Environment(Protocol):
    def close(self) -> None: ...


class Database(ABC):
    """Records by position, from any thread. Keys are listed only as far as they are needed."""

    def __init__(self, path: Path, error: type[Exception]) -> None:
        self.path, self._error = path, error
        self._keys: list[bytes] = []
        self._all_listed = False
        self._listing = threading.Lock()

    def __getitem__(self, position: int) -> Entry:
        """The key and value at `position`, which wraps round at the end."""
        try:
            self._list_up_to(position)
            if not self._keys:
                raise FormatError(f"The database {self.path} has no records.")
            key = self._keys[position % len(self._keys)]
            value = self._value(key)
        except self._error as error:
            raise FormatError(f"The database {self.path} is damaged: {error}") from error
        if value is None:
            raise FormatError(f"The database {self.path} is damaged, or changed while being read.")
        return key, value

    def __iter__(self) -> Iterator[Entry]:
        """Each record once."""
        for position in itertools.count():
            entry = self[position]
            if position == len(self._keys):
                return
            yield entry

    def count(self) -> int:
        self[sys.maxsize]  # lists all keys, and reports damage
        return len(self._keys)

    def _list_up_to(self, position: int) -> None:
        with self._listing:
            while position >= len(self._keys) and not self._all_listed:
                successor = self._keys[-1] + b"\0" if self._keys else b""
                found = self._keys_from(successor, _KEYS_PER_SCAN)
                if found and found[-1] < successor:
                    raise FormatError(
                        f"The database {self.path} is damaged: keys are out of order."
                    )
                self._keys += found
                self._all_listed = len(found) < _KEYS_PER_SCAN

    @abstractmethod
    def _keys_from(self, first: bytes, count: int) -> list[bytes]: ...

    @abstractmethod
    def _value(self, key: bytes) -> bytes | None: ...


class _Lmdb(Database):
    def __init__(self, path: Path) -> None:
        lmdb = require("lmdb", "Reading an LMDB")
        super().__init__(path, lmdb.Error)
        identity = _identity(path / "data.mdb")
        # Another thread may be half way through collecting this database's last reader.
        if stale := _environments.get(identity):
            _close(identity, stale)
        try:
            # Without the lock file, a read-only folder works and a forked child can read on.
            self._env = lmdb.open(str(path), readonly=True, lock=False, max_spare_txns=0)
        except lmdb.Error as error:
            hint = " Close it in your script first." if "already open" in str(error) else ""
            raise FormatError(f"Cannot open the LMDB {path}: {error}{hint}") from error
        _environments[identity] = self._env
        weakref.finalize(self, _close, identity, self._env).atexit = False
        size = (path / "data.mdb").stat().st_size
        needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        if size < needed:  # reading past the end of a mapped file kills the process
            self._env.close()
            raise FormatError(
                f"The LMDB {path} is cut short: it has {size:,} of its {needed:,} bytes. "
                "Copy or create it again."
            )

    def _keys_from(self, first: bytes, count: int) -> list[bytes]:
        with self._env.begin() as transaction:
            cursor = transaction.cursor()
            found = cursor.set_range(first)
            return list(itertools.islice(cursor.iternext(values=False), count)) if found else []

    def _value(self, key: bytes) -> bytes | None:
        with self._env.begin() as transaction:
            value: bytes | None = transaction.get(key)
        return value


class _LevelDb(Database):
    def __init__(self, path: Path) -> None:
        plyvel = require("plyvel", "Reading a LevelDB")
        super().__init__(path, plyvel.Error)
        # Opening a LevelDB locks and rewrites its folder. Opening a folder of links instead leaves
        # the user's files as they are, and lets several processes read them.
        links = Path(tempfile.mkdtemp(prefix="caffe-py-"))
        weakref.finalize(self, _remove_own, links, os.getpid())
        try:
            for file in path.resolve().iterdir():
                if not file.name.startswith(("LOCK", "LOG")):
                    (links / file.name).symlink_to(file)
            self._db = plyvel.DB(str(links))
        except (plyvel.Error, OSError) as error:
            reason = str(error).replace(str(links), str(path))
            raise FormatError(f"Cannot open the LevelDB {path}: {reason}") from error

    def _keys_from(self, first: bytes, count: int) -> list[bytes]:
        with self._db.iterator(start=first, include_value=False) as keys:
            return list(itertools.islice(keys, count))

    def _value(self, key: bytes) -> bytes | None:
        value: bytes | None = self._db.get(key, verify_checksums=True)
        return value


def _identity(file: Path) -> _Identity:
    stat = file.stat()
    return stat.st_dev, stat.st_ino, stat.st_mtime_ns


def _close(identity: _Identity, environment: _Environment) -> None:
    with _opening:
        environment.close()
        if _environments.get(identity) is environment:
            del _environments[identity]


def _remove_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


_READERS = {"data.mdb": _Lmdb, "CURRENT": _LevelDb}
_shared: weakref.WeakValueDictionary[_Identity, Database] = weakref.WeakValueDictionary()
"""The lmdb package opens a database only once in a process."""
_environments: dict[_Identity, _Environment] = {}
_opening = threading.RLock()
"""Held while closing too, which the garbage collector may start inside an opening."""


def open_database(path: StrPath) -> Database:
    """The database in a folder, of whichever kind it is."""
    folder = Path(path)
    for marker, reader in _READERS.items():
        try:
            identity = _identity(folder / marker)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError) as error:
            raise FormatError(f"Cannot read the database {path}: {error}.") from error
        with _opening:
            database = _shared.get(identity)
            if database is None:
                database = _shared[identity] = reader(folder)
        return database
    if not folder.exists():
        where = "" if folder.is_absolute() else f" in {Path.cwd()}"
        raise FormatError(f'There is no database "{path}"{where}.')
    raise FormatError(
        f"{path} is not a database. Name the folder with data.mdb (LMDB) or CURRENT (LevelDB)."
    )


def write_database(path: StrPath, backend: str, entries: Iterable[Entry]) -> None:
    """Create a database of `backend` "lmdb" or "leveldb". It appears only once it is whole."""
    target = Path(path)
    partial = target.parent / f".partial-{secrets.token_hex(4)}"
    remaining = iter(entries)
    chunks = iter(lambda: list(itertools.islice(remaining, _ENTRIES_PER_WRITE)), [])
    try:
        if target.exists():
            raise FormatError(f"{path} already exists. Move it away, or choose another name.")
        partial.mkdir(parents=True)
        {"lmdb": _write_lmdb, "leveldb": _write_leveldb}[backend](partial, chunks)
        partial.rename(target)
    except OSError as error:
        raise FormatError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write_lmdb(folder: Path, chunks: Iterable[list[Entry]]) -> None:
    lmdb = require("lmdb", "Writing an LMDB")
    try:
        with lmdb.open(str(folder)) as env:
            for chunk in chunks:
                pages, page = env.info()["last_pgno"] + 64, env.stat()["psize"]
                pages += sum(len(value) // page + 8 for _, value in chunk)
                env.set_mapsize(pages * page)
                with env.begin(write=True) as transaction:
                    for key, value in chunk:
                        transaction.put(key[: env.max_key_size()], value)
    except lmdb.Error as error:
        raise OSError(str(error)) from error


def _write_leveldb(folder: Path, chunks: Iterable[list[Entry]]) -> None:
    plyvel = require("plyvel", "Writing a LevelDB")
    try:
        with plyvel.DB(str(folder), create_if_missing=True) as database:
            for chunk in chunks:
                with database.write_batch() as batch:
                    for key, value in chunk:
                        batch.put(key, value)
    except plyvel.Error as error:
        raise OSError(str(error)) from error

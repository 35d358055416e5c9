"""The exceptions that caffe-py raises where Caffe would abort."""

import difflib
from collections.abc import Iterable

UNUSABLE_INPUT = 2
"""The exit status after a CaffeError."""
CRASHED = 70
"""The exit status after an unexpected exception: EX_SOFTWARE of sysexits.h."""


class CaffeError(RuntimeError):
    """The root of the family. Commands print the message and exit with status 2."""

    def __str__(self) -> str:
        """Messages quote users' files, whose control characters a terminal would obey."""
        return printable(BaseException.__str__(self), keep="\n")


class FormatError(CaffeError):
    """A file is missing, damaged, or not what it was given as."""


class ModelError(CaffeError):
    """A net or solver definition parses, but cannot be built."""


class UnsupportedError(ModelError):
    """A definition needs a layer or an option that caffe-py does not have."""


class ShapeError(ModelError, ValueError):
    """Shapes do not fit each other."""


class WeightsError(CaffeError):
    """Weights do not fit the net, or are missing from it."""


class DataError(CaffeError, ValueError):
    """Values that flow through a net are unusable, such as a label out of range."""


class LimitError(CaffeError):
    """Input goes past one of `caffe_py.limits`, or past the memory that is free."""


class DeviceError(CaffeError):
    """The GPU that was asked for cannot be used."""


class MissingExtraError(CaffeError, ImportError):
    """An optional dependency is not installed."""


def printable(text: str, keep: str = "") -> str:
    """Control characters, except those in `keep`, become their escapes."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def out_of_memory(error: MemoryError) -> LimitError:
    return LimitError(f"Out of memory ({str(error) or 'no detail'}). Use a smaller batch or input.")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name; empty if nothing is close."""
    match = nearest(name, known)
    return f' Did you mean "{match}"?' if match else ""

"""Shows users' names in a terminal."""

from rich.console import Console
from rich.text import Text

from caffe_py.errors import printable

_WIDTH_IN_A_PIPE = 1000


def plain_console() -> Console:
    """Standard output, without markup, and without wrapping unless it is a terminal."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


def plain(text: str) -> Text:
    return Text(printable(text))

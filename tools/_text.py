"""Shows users' names in a terminal."""

from rich.console import Console
from rich.text import Text

_WIDTH_IN_A_PIPE = 1000


def plain_console() -> Console:
    """Standard output, without markup, and without wrapping unless it is a terminal."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


def plain(text: str) -> Text:
    """Control characters become their escapes."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))

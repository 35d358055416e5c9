"""A pass over text-format source, ahead of protobuf's parser.

It finds the top-level blocks, bounds the nesting, and respells the few things that the C++ parser
takes and the Python one does not. Every line keeps its number.
"""

import re
from dataclasses import dataclass

from google.protobuf.descriptor import Descriptor

from .. import limits
from ..errors import FormatError, LimitError

# Possessive repeats and an optional closing quote keep each pattern linear on any input.
_STRING = r""" "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'? """
_COMMENT_OR_STRING = re.compile(rf"\#.* | {_STRING}", re.VERBOSE)
_ESCAPE = re.compile(
    r"""\\( [abfnrtv\\?'"] | [0-3][0-7]{0,2} | [4-7][0-7]?+(?![0-7]) | x[0-9a-fA-F]
          | u[0-9a-fA-F]{4} | U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4} )?""",
    re.VERBOSE,
)
_UNDECODED = re.compile("[\ud800-\udfff]")
_STRUCTURE = re.compile(
    rf"""{_STRING}
    | (?P<open> (?: \b(?P<field>\w++) [\s:\[]*+ )? [{{<] )
    | (?P<close> [}}>] )
    | (?P<engine> \bengine \s*+ : \s*+ (?P<setting> \w++ | {_STRING} ) (?: \s*+ [,;] )? )
    | (?P<minus> - \s++ )
    | (?P<suffix> (?<=[0-9.]) F\b )""",
    re.VERBOSE,
)


@dataclass
class Block:
    """A top-level `field { ... }`. An unclosed one ends past the text."""

    field: str
    line: int
    start: int
    end: int


@dataclass
class Scan:
    source: str
    text: str  # without comments; what the parser is given, and what offsets refer to
    blocks: list[Block]


def scan(text: str, root: Descriptor, source: str) -> Scan:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = _COMMENT_OR_STRING.sub(lambda match: _clean(match, source), text)
    if undecoded := _UNDECODED.search(text):
        raise FormatError(
            f"{_where(undecoded, source)}: text outside a comment is not UTF-8. "
            "Save the file as UTF-8."
        )
    blocks: list[Block] = []
    messages: list[Descriptor | None] = [root]  # None inside an unknown field

    def open_block(match: re.Match[str]) -> None:
        if len(messages) > limits.NESTING_DEPTH:
            raise LimitError(
                f"{_where(match, source)}: blocks are nested more than {limits.NESTING_DEPTH} "
                "deep. Are closing braces missing?"
            )
        name = match["field"]
        if len(messages) == 1:
            last = blocks[-1] if blocks else Block("", 1, 0, 0)
            if not name and text[last.end : match.start()].strip() == ",":
                name = last.field  # the next in a list: `layer: [{...}, {...}]`
            line = last.line + text.count("\n", last.start, match.start())
            blocks.append(Block(name or "", line, match.start(), len(text) + 1))
        field = messages[-1].fields_by_name.get(name or "") if messages[-1] else None
        messages.append(field.message_type if field else None)

    def visit(match: re.Match[str]) -> str:
        if match["open"]:
            open_block(match)
        elif match["close"] and len(messages) > 1:
            messages.pop()
            if len(messages) == 1:
                blocks[-1].end = match.end()
        elif match["engine"] and not _has_engine(messages[-1], match["setting"]):
            return re.sub(".", " ", match[0])  # another fork's choice of library
        elif match["minus"]:
            return match[0][1:] + "-"
        elif match["suffix"]:
            return "f"  # older protobufs take only the lower case
        return match[0]

    return Scan(source, _STRUCTURE.sub(visit, text), blocks)


def _has_engine(message: Descriptor | None, setting: str) -> bool:
    engines = message.enum_types_by_name.get("Engine") if message else None
    return engines is not None and setting in engines.values_by_name


def _clean(match: re.Match[str], source: str) -> str:
    """Drop a comment, or check a string's escapes."""
    token = match[0]
    if token.startswith("#"):
        return ""

    def respell(escape: re.Match[str]) -> str:
        if not escape[1]:
            raise FormatError(
                f"{_where(match, source)}: a backslash in a string starts no valid escape. "
                "In a path, use / or double each backslash."
            )
        if escape[1][0] in "uU":  # older protobufs leave these as they are
            encoded = chr(int(escape[1][1:], 16)).encode(errors="surrogatepass")
            return "".join(f"\\{byte:03o}" for byte in encoded)
        return "?" if escape[1] == "?" else escape[0]

    return _ESCAPE.sub(respell, token) if "\\" in token else token


def _where(match: re.Match[str], source: str) -> str:
    line = match.string.count("\n", 0, match.start()) + 1
    return f"{source}, line {line}"

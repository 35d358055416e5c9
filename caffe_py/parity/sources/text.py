"""Finds the numbers in a text dump, be it a list, a table or an array as Python prints it."""

import re

from ...errors import FormatError

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
_COMMENT = re.compile(r"#(?<!\d\.#)(?!N/A|[A-Z/0]+[!?]).*")  # 1.#INF and #NUM! stand for values
_CALL = re.compile(r"\b(array|tensor|np\.float\d\d)\(")
_KEYWORD = re.compile(r"\b(dtype|device|grad_fn|requires_grad|shape|size)=(\([^()]*\)|[^\s,)]+)")
_SEPARATORS = str.maketrans(dict.fromkeys(',;"[]{}', " "))
_QUOTED_DECIMAL = re.compile(r'"([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)"')
_SEPARATING_COMMA = re.compile(r",(?:(?<!\d,)|(?!\d)|[\d.eE+-]+,)")
_DETECTION_WIDTHS = (6, 7)


def numbers_in(text: str, source: object) -> list[str]:
    """Each value as it is written, without the header and the index column of a table."""
    text = _COMMENT.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
    if "..." in text or "…" in text:
        raise FormatError(
            f'{source} has "..." in place of some values, as a printed array does. '
            "Save the array with np.save or np.savetxt."
        )
    if "(" in text and _CALL.search(text):
        text = _KEYWORD.sub("", _CALL.sub("", text)).replace(")", "")
    header, body = _split_header(text)
    body = _with_decimal_points(body, source).translate(_SEPARATORS).lstrip()
    cells, width = body.split(), len(body.partition("\n")[0].split())
    # In a wider table, a column that counts the rows may be the image's number.
    has_index = width == len(header) + 1 > 1 or (width == 2 and len(cells) > 4)
    if has_index and (_counts(cells[::width], 0) or _counts(cells[::width], 1)):
        del cells[::width]
    return cells


def no_number(text: str, cells: list[str], source: object) -> FormatError:
    word = next(cell for cell in cells if not _NUMBER.fullmatch(cell))
    lines = (_cells(_COMMENT.sub("", line)) for line in text.splitlines())
    place = next((f":{index}" for index, line in enumerate(lines, 1) if word in line), "")
    return FormatError(
        f'{source}{place}: "{word[:40]}" is not a number. Remove it, or put # before a remark.'
    )


def _cells(line: str) -> list[str]:
    return line.translate(_SEPARATORS).split()


def _counts(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _split_header(text: str) -> tuple[list[str], str]:
    """The names of the columns, and the text after them and after any title."""
    header: list[str] = []
    for line in re.finditer(".+", text):
        cells = _cells(line[0])
        if any(map(_NUMBER.fullmatch, cells)):
            rest = text[line.end() :]
            if _numbers_the_columns(line[0], rest):
                return cells, rest
            return header, text[line.start() :]
        header = cells or header
    return header, ""


def _numbers_the_columns(line: str, rest: str) -> bool:
    """Whether this is pandas' header 0, 1, 2 and so on, and no row of values."""
    cells = _cells(line)
    if not _counts(cells, 0):
        return False
    if line[0] in ",;":
        return True
    if not rest.strip():
        return len(cells) in _DETECTION_WIDTHS  # only detections can be empty
    if len(cells) > 2:
        return "." in rest or ";" in rest
    # Values may well begin with 0 or 0, 1, but not where the others keep their trailing zeros.
    return bool(re.search(r"\.\d*0(?![\d.])", rest)) and "0" not in _cells(rest)


def _with_decimal_points(body: str, source: object) -> str:
    if "." in body or "," not in body:
        return body
    if _QUOTED_DECIMAL.search(body):
        written = _QUOTED_DECIMAL.sub(r"\1.\2", body)
    elif _SEPARATING_COMMA.search(body) or "[" in body:
        return body
    else:
        written = body.replace(",", ".")
    is_one_column = not re.search(r'\d"?[;,\t ]+"?[+-]?\d', written)
    may_be_pairs = is_one_column and not re.search(r'-0,|,0\d|[eE"]', body)
    may_be_thousands = not re.search(r"\b0,|,(?!\d{3}\b)\d", body)
    if may_be_pairs or may_be_thousands:
        example = next(cell for cell in re.split(r'[\s;"]', body) if re.search(r"\d,\d", cell))
        other = "two numbers" if may_be_pairs else "thousands"
        raise FormatError(
            f'{source}: "{example[:40]}" may have a decimal comma, or be {other}. '
            "Write the values with decimal points."
        )
    return written

"""The report for a terminal. Names are wrapped in `Text`, so none is read as markup."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ...errors import printable
from ..result import LayerResult, ParityResult, Verdict
from . import wording

_STYLES = {
    "ok": "green",
    "failed": "bold red",
    "inconclusive": "bold yellow",
    "input": "dim",
    "grouped": "dim",
    "skipped": "yellow",
}
_BADGES = {
    Verdict.PASS: "bold green",
    Verdict.FAIL: "bold red",
    Verdict.INCONCLUSIVE: "bold yellow",
}


class _Column(NamedTuple):
    heading: str
    cell: Callable[[LayerResult], str]
    side: Literal["left", "right"] = "left"
    is_optional: bool = False


_LAYER = _Column("Layer", lambda row: row.name)
_REST = (
    _Column("Type", lambda row: row.type, is_optional=True),
    _Column("Shape", wording.shape_of, is_optional=True),
    _Column("Own", lambda row: wording.error_of(row.own), "right"),
    _Column("SQNR", wording.sqnr_of, "right", is_optional=True),
    _Column("Accumulated", lambda row: wording.error_of(row.accumulated), "right"),
    _Column("Result", wording.status_of),
)


def print_report(result: ParityResult, console: Console | None = None, rows: bool = True) -> None:
    console = console or Console()

    def say(*parts: tuple[str, str]) -> None:
        console.print(
            Text.assemble(*((printable(text), style) for text, style in parts)), soft_wrap=True
        )

    details = {"model": result.model, "reference": result.reference, **result.details}
    for label, value in details.items():
        say((f"{label.capitalize():<11}", "dim"), (value, ""))
    if rows:
        _print_table(console, result.layers, [_LAYER, *_REST])
        if result.gradients:
            of = _Column("Gradient of", lambda row: row.blob)
            _print_table(console, result.gradients, [_LAYER, of, *_REST])
    say()
    for line in wording.remarks(result):
        say((line, "dim"))
    for finding in wording.findings(result):
        say((finding.message, "bold red" if finding.fails else "yellow"))
    for row in (*result.failures, *result.unsettled):
        say()
        say((wording.title(result, row), _STYLES[row.status]), (f"  {row.type}", "dim"))
        for label, text in wording.facts(row).items():
            say((f"  {label:<16}", "dim"), (text, "bold" if label == "Likely cause" else ""))
    say()
    say((result.verdict, _BADGES[result.verdict]), (f"  {wording.verdict(result)}", "bold"))


def _print_table(console: Console, rows: list[LayerResult], columns: list[_Column]) -> None:
    """Names are never cut short: a narrow terminal loses the optional columns instead."""
    cells = {column: [printable(column.cell(row)) for row in rows] for column in columns}
    widths = {column: max(map(cell_len, [column.heading, *cells[column]])) for column in columns}
    for column in reversed(columns):
        is_too_wide = sum(width + 2 for width in widths.values()) - 2 > console.width
        if column.is_optional and console.is_terminal and is_too_wide:
            del widths[column]

    def line(texts: Iterable[str], style: str, last_style: str) -> Text:
        parts = [Text(text, style) for text in texts]
        for part, (column, width) in zip(parts[:-1], widths.items(), strict=False):
            part.align(column.side, width)
        parts[-1].style = last_style
        return Text("  ").join(parts)

    lines = [Text(), line((column.heading for column in widths), "bold", "bold")]
    for index, row in enumerate(rows):
        style = _STYLES[row.status]
        texts = (cells[column][index] for column in widths)
        lines.append(line(texts, "" if row.status == "ok" else style, style))
    console.print(Text("\n").join(lines), soft_wrap=True)

"""The report as one web page that needs nothing else. All of the user's text is escaped."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from string import Template

from ..metrics import Metrics
from ..result import LayerResult, ParityResult
from . import charts, wording

_MOST_IMAGES = 4
_LARGEST = 1e300

_MEASURES: dict[str, tuple[Callable[[Metrics], float], str]] = {
    "Max error": (lambda metrics: metrics.max_error, ".1e"),
    "Cosine": (lambda metrics: metrics.cosine, ".6f"),
    "SQNR, dB": (lambda metrics: metrics.sqnr, ".1f"),
}


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def to_html(result: ParityResult) -> str:
    script = _asset("page.js")
    details = {"model": result.model, "reference": result.reference, **result.details}
    notes = [(f.message, "fault" if f.fails else "warning") for f in wording.findings(result)]
    notes += [(line, "remark") for line in wording.remarks(result)]
    page = Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        name=escape(Path(result.model).name),
        outcome=result.verdict.lower(),
        verdict=escape(wording.verdict(result)),
        details=_definitions({label.capitalize(): value for label, value in details.items()}),
        notes="".join(f'<li class="{style}">{escape(text)}</li>' for text, style in notes),
        depth=charts.error_by_depth(result.layers),
        failures="".join(_failure(result, row) for row in (*result.failures, *result.unsettled)),
        detections="".join(_detections(result, row) for row in result.layers),
        tables=_table("Layers", "Blob", result.layers)
        + _table("Gradients", "Of", result.gradients),
    )
    return page.encode("utf-8", "replace").decode()  # file names may hold bytes that are not text


def _definitions(pairs: Mapping[str, str]) -> str:
    items = (f"<div><dt>{escape(k)}</dt><dd>{escape(v)}</dd></div>" for k, v in pairs.items())
    return f"<dl>{''.join(items)}</dl>"


def _figure(picture: str, caption: str) -> str:
    return f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>"


def _failure(result: ParityResult, row: LayerResult) -> str:
    facts = wording.facts(row)
    cause = facts.pop("Likely cause", None)
    cause_line = f'<p class="cause"><b>Likely cause</b> {escape(cause)}</p>' if cause else ""
    pictures = ""
    if errors := row.error_map:
        pictures = _figure(charts.heat_map(errors), f"Largest error {errors.axes}")
        histogram = charts.histogram(errors, row.tolerance or 0)
        pictures += _figure(histogram, "Values by error, as a fraction of the peak (log scales)")
    return (
        f'<section class="failure {row.status}"><div><h2>{escape(wording.title(result, row))} '
        f"<small>{escape(row.type)}</small></h2>{cause_line}{_definitions(facts)}</div>"
        f"{pictures}</section>"
    )


def _detections(result: ParityResult, row: LayerResult) -> str:
    if row.boxes is None or result.image is None:
        return ""
    figures = []
    views = {"the whole pass": row.accumulated_boxes, "this layer alone": row.boxes}
    for index, image in enumerate(result.image[:_MOST_IMAGES]):
        for view, boxes in views.items():
            if boxes:
                ours, theirs = (
                    (rows[:, 0] == index).sum() for rows in (boxes.ours, boxes.reference)
                )
                caption = f"Image {index}, {view}: {ours} boxes; the reference has {theirs}"
                figures.append(_figure(charts.boxes_on_input(image, index, boxes), caption))
    keys = {"theirs": "reference", "mine": "caffe-py", "alone": "on one side only"}
    legend = "".join(f'<span class="{style}">{text}</span>' for style, text in keys.items())
    return (
        f'<section><header><h2>Boxes <small>{escape(row.name)}</small></h2><p class="legend">'
        f'{legend}</p></header><div class="pictures">{"".join(figures)}</div></section>'
    )


def _number(text: str, value: float | None) -> str:
    key = -_LARGEST if value is None else value if abs(value) < _LARGEST else _LARGEST
    return f'<td class="number" data-key="{key}">{text}</td>'


def _row(position: int, row: LayerResult) -> str:
    cells = [_number(str(position), position)]
    cells += [
        f"<td>{escape(t)}</td>" for t in (row.name, row.type, row.blob, wording.shape_of(row))
    ]
    for metrics in (row.own, row.accumulated):
        error = None if metrics is None else _LARGEST if metrics.problem else metrics.relative_error
        cells.append(_number(wording.error_of(metrics), error))
    for measure, style in _MEASURES.values():
        value = measure(row.own) if row.own else None
        cells.append(
            _number("" if value is None else format(value, style) if value else "0", value)
        )
    status = wording.status_of(row)
    cells.append(
        f'<td title="{escape("; ".join(row.notes))}"><span class="pill">{status}</span></td>'
    )
    return f'<tr class="{row.status}">{"".join(cells)}</tr>'


def _table(title: str, blob_heading: str, rows: list[LayerResult]) -> str:
    if not rows:
        return ""
    numbers = ["#", "Own error", "Accumulated", *_MEASURES]
    names = ["#", "Layer", "Type", blob_heading, "Shape", *numbers[1:], "Result"]
    headings = "".join(
        f'<th class="{"number" * (name in numbers)}"><button>{name}</button></th>' for name in names
    )
    body = "".join(_row(position, row) for position, row in enumerate(rows))
    return (
        f'<section><header><h2>{title}</h2><p class="legend">Click a heading to sort</p></header>'
        f'<div class="scroll"><table><thead><tr>{headings}</tr></thead><tbody>{body}</tbody>'
        "</table></div></section>"
    )

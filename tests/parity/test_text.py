"""Text dumps as programs and spreadsheets write them."""

import json

import numpy as np
import pytest

from caffe_py.errors import FormatError
from caffe_py.parity.sources.arrays import read_array

VALUES = np.array([[0, 1.5, -0.0625], [2.25, 0, 1024.5], [-3, 0.125, 7], [8, 9, 0.5]])


def table(header="", cell="{:.4f}", between=",", index=None, columns=3, point="."):
    rows = [
        [cell.format(v).replace(".", point) for v in row] for row in VALUES.reshape(-1, columns)
    ]
    if index is not None:
        rows = [[str(i), *row] for i, row in enumerate(rows, index)]
    return header + "".join(between.join(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "out.csv").write_bytes(text.encode())
        return read_array(tmp_path / "out.csv").array.tolist()

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + table("a,b,c\n").replace("\n", "\r\n"),
        table("# 4 3\n").replace("\n", "\r"),
        table("Output of conv1\n\nleft,middle,right\n,,\n") + ",,\n",
        table("0,1,2\n"),
        table("0\n", columns=1),
        table("0,1\n", columns=2),
        table(",0,1,2\n", index=0),
        table(",0\n", index=0, columns=1),
        table("   0  1  2\n", between="  ", index=0),
        table('"","V1","V2","V3"\n', index=1),
        table("index,value\n", index=0, columns=1),
        table(between="\t", index=1, columns=1),
        table("sep=;\n", between=";"),
        table(between=";", point=","),
        table(";0;1;2\n", between=";", point=",", index=0),
        table(between="\t", point=",", cell="{:g}"),
        table(point=",", columns=1),
        table(point=",", columns=1, cell="{:.5E}"),
        table(point=",", cell='"{:.4f}"'),
        table(cell='"{:.4f}"'),
        table(cell="{:g}", columns=1),
        str(VALUES[None]),
        repr(VALUES.astype(np.float32)),
        str(list(VALUES.ravel())),
        json.dumps(VALUES.tolist(), indent=1),
        "tensor([" + table(between=", ") + "], device='cuda:0', grad_fn=<ReluBackward0>)",
        "[" + table(between=", ").replace("\n", ";\n") + "]",
    ],
)
def test_the_values_are_read_however_they_are_set_out(read, text):
    assert read(text) == VALUES.ravel().tolist()


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 2, 3]],
        [[0, 1, 2], [5, 4, 3]],
        [[0, 1], [0.25, 0.75]],
        [[0], [0.25], [0.75]],
        [[image, 1, 0.5, 0.25, 0.25, 0.75, 0.75] for image in range(3)],
        [[104, 117, 123]],
    ],
)
@pytest.mark.parametrize("between", [",", ", ", " "])
def test_values_are_not_taken_for_a_header_or_an_index(read, rows, between):
    text = "\n".join(between.join(f"{value:g}" for value in row) for row in rows)
    assert read(text) == np.ravel(rows).tolist()


@pytest.mark.parametrize("text", ["", "image,label,score,x1,y1,x2,y2\n", ",0,1,2,3,4,5,6\n", "[]"])
def test_a_table_without_rows(read, text):
    assert read(text) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (str(np.zeros(2000)), r'"\.\.\." in place of'),
        ("12,34\n56,78\n", '"12,34" may have a decimal comma, or be two numbers'),
        ("1,234;17\n5;12,000\n", '"1,234" may have a decimal comma, or be thousands'),
        ("0.5\n1.#INF\n", 'csv:2: "1.#INF" is not a number'),
        ("0.5\n#NUM!\n", 'csv:2: "#NUM!" is not a number'),
        ("0.5\n(0.25)\n", r'csv:2: "\(0.25\)" is not a number'),
        ("conv1: 0.5 0.25\n0.5 0.25\n", 'csv:1: "conv1:" is not a number'),
        ("0.5\n0.25\n\ntotal 0.75\n", 'csv:4: "total" is not a number'),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(read, text, words):
    with pytest.raises(FormatError, match=words):
        read(text)

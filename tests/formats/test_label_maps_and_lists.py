import pytest

from caffe_py.errors import FormatError
from caffe_py.formats.labelmap import read_label_map
from caffe_py.formats.listfile import read_lines


def test_label_map(tmp_path):
    path = tmp_path / "labelmap.prototxt"
    text = 'item { name: "猫" label: 1 }\r\nitem { name: "kitten" label: 1 }\r\n'
    path.write_bytes(text.encode("utf-8-sig"))
    items = read_label_map(path).item
    assert [(item.name, item.label) for item in items] == [("猫", 1), ("kitten", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no items"),
        ("item { label: 1 }", "item 1 has no name"),
        ('item { name: "a" }', '"a", has no label'),
        ('item { name: "a" label: -1 }', "labels start at 0"),
        ('item { name: "a" label: 1 } item { name: "a" label: 2 }', "two labels, 1 and 2"),
        ('item {\n name: "a"\n lable: 1 }', 'line 3.*Did you mean "label"'),
        ('item { name: "a"\nitem { name: "b" }', "line 2.*closing brace is missing"),
        ('layer { name: "a" }', "like a net definition, not a label map"),
    ],
)
def test_faulty_label_maps(tmp_path, text, message):
    (tmp_path / "map").write_text(text)
    with pytest.raises(FormatError, match=message):
        read_label_map(tmp_path / "map")


def test_list_files(tmp_path):
    path = tmp_path / "list.txt"
    path.write_bytes("a b.jpg 1\r\n\r\n \t\n  图\u2028.jpg 2 \rc".encode("utf-8-sig"))
    assert read_lines(path) == [(1, "a b.jpg 1"), (4, "图\u2028.jpg 2"), (5, "c")]
    path.write_text("<html><body>Sign in</body></html>")
    with pytest.raises(FormatError, match="HTML page"):
        read_lines(path)

import numpy as np
import pytest

from caffe_py.errors import FormatError
from caffe_py.images import draw_boxes, read_image, write_image

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6, 1)
COLOUR = GREY.repeat(3, axis=2)


@pytest.mark.parametrize(
    "stored", [GREY, COLOUR, np.dstack((COLOUR, GREY[::-1])), COLOUR.astype(np.uint16) * 257]
)
def test_grey_alpha_and_16_bit_files_read_alike(stored, tmp_path):
    path = tmp_path / "图 ü.PNG"
    write_image(path, stored)
    np.testing.assert_array_equal(read_image(path), COLOUR, strict=True)
    np.testing.assert_array_equal(read_image(path, color=False), GREY, strict=True)


@pytest.mark.parametrize("content", [b"", b"<html></html>", b"\x89PNG\r\n\x1a\n\0\0"])
def test_a_file_that_is_no_image_is_named(content, tmp_path):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(FormatError, match=r"bad\.png"):
        read_image(tmp_path / "bad.png")


@pytest.mark.parametrize("name", ["out.txt", "out", "out.图"])
def test_an_unknown_format_writes_nothing(name, tmp_path):
    with pytest.raises(FormatError, match="png or jpg"):
        write_image(tmp_path / name, COLOUR)
    assert not list(tmp_path.iterdir())


def test_boxes_are_drawn_on_a_copy():
    image = np.zeros((50, 60, 1), np.uint8)
    drawn = draw_boxes(image, [[10, 20, 30, 1e30], [np.nan, 0, 5, 5]], ["", "猫"])
    rows, columns = np.nonzero(drawn.any(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (10, 20, 30, 49)
    assert not image.any()

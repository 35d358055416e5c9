import json
from pathlib import Path

import numpy as np
import pytest

from caffe_py.errors import FormatError, ModelError

LABEL_MAP = """
    item { name: "none" label: 0 } item { name: "17" label: 1 } item { name: "éléphant" label: 2 }
"""


@pytest.fixture
def detector(one_layer, tmp_path, monkeypatch):
    """Finds one box, of class 1, in each image."""
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")

    def make(settings):
        return one_layer(
            f"""type: "DetectionOutput" detection_output_param {{
                num_classes: 3 confidence_threshold: 0.5
                save_output_param {{ output_directory: "out/main" label_map_file: "labels"
                                     name_size_file: "sizes" {settings} }} }}""",
            offsets=np.zeros((1, 4)),
            scores=[[0, 0.75, 0]],
            priors=[[[0.125, 0.375, 0.5, 1.5], [1] * 4]],
        )

    return make


def save(net, sizes="\ufeff007 100 100\r\n\r\nmy cat 10 20\r\n", labels=LABEL_MAP, passes=2):
    Path("labels").write_bytes(labels.encode())
    Path("sizes").write_bytes(sizes.encode())
    net.layer_dict["subject"].start_saving()
    for _ in range(passes):
        net.forward()
    return {path.name: path.read_text("utf-8") for path in Path().glob("out/main/*")}


def test_nothing_is_read_or_written_unasked(detector):
    assert detector('output_format: "VOC"').forward()["out"][0, 0, 0, 2] == 0.75
    assert not list(Path().iterdir())


def test_saving_may_begin_after_a_pass(detector):
    net = detector('output_format: "VOC" output_name_prefix: "det_"')
    net.forward()
    assert save(net)["det_17.txt"] == "007 0.75 12 37 49 99\nmy cat 0.75 2 3 9 9\n"


def test_voc(detector):
    assert save(detector('output_format: "VOC" output_name_prefix: "det_"'), passes=5) == {
        "det_17.txt": "007 0.75 12 37 49 99\nmy cat 0.75 2 3 9 9\n",
        "det_éléphant.txt": "",
    }


def test_ilsvrc_with_padding(detector):
    net = detector(
        """output_format: "ILSVRC" output_name_prefix: "det"
        resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 300 width: 300 }"""
    )
    assert save(net, "wide 100 200") == {"det.txt": "wide 1 0.75 25 25 100 100\n"}


def test_coco(detector):
    written = save(detector('output_format: "COCO" output_name_prefix: "det" num_test_image: 1'))
    assert json.loads(written["det.json"]) == [
        {"image_id": 7, "category_id": 17, "bbox": [12.5, 37.5, 37.5, 62.5], "score": 0.75}
    ]


def test_nothing_is_written_before_the_last_image(detector):
    assert save(detector('output_format: "VOC"'), passes=1) == {}


@pytest.mark.parametrize(("prefix", "name"), [("../", "17"), ("", "../17"), ("", "..\\\\17")])
def test_names_stay_in_the_folder(detector, prefix, name):
    net = detector(f'output_format: "VOC" output_name_prefix: "{prefix}"')
    with pytest.raises(ModelError, match="would not be in output_directory"):
        save(net, labels=LABEL_MAP.replace("17", name))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"sizes": "a 1 2\nb 0 2"}, "sizes:2: expected"),
        ({"sizes": "a 1 2"}, "lists 1 images, but must list 2"),
        ({"labels": 'item { name: "a" label: 1 }'}, "has no label 2"),
    ],
)
def test_bad_files(detector, contents, message):
    with pytest.raises(FormatError, match=message):
        save(detector('output_format: "VOC" num_test_image: 2'), **contents)

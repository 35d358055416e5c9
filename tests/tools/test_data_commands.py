"""convert_annoset, convert_imageset, compute_image_mean and preview."""

import json
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from caffe_py.formats.datasets.database import open_database
from caffe_py.formats.datasets.records import RecordSet
from caffe_py.images import encode_image, read_image
from caffe_tools.cli import main

RECORDED = Path(__file__).parents[1] / "data" / "data_layers"
COMMANDS = json.loads((RECORDED / "cases.json").read_text())["databases"]
DETECTION = "convert_annoset --anno_type=detection --label_map_file=labelmap.prototxt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(RECORDED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(command):
    assert main(command.split()) == 0


def caffes(name):
    records = np.load("records.npz").items()
    return [(k.split("/")[1].encode(), v.tobytes()) for k, v in records if k.startswith(f"{name}/")]


def edit(path, old, new):
    assert old in Path(path).read_text("utf-8")
    Path(path).write_text(Path(path).read_text("utf-8").replace(old, new), "utf-8")


@pytest.mark.parametrize("name", COMMANDS)
def test_records_are_caffes_byte_for_byte(name):
    run(f"{COMMANDS[name]} db")
    assert list(open_database("db")) == caffes(name)


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_the_mean_is_caffes(backend):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    run(f"{COMMANDS['raw']} --backend={backend} new/db")
    run(f"compute_image_mean -backend={backend} new/db ours")
    assert Path("ours").read_bytes() == Path("mean.binaryproto").read_bytes()


def test_channel_means_of_images_of_any_size(capsys):
    run(f"{COMMANDS['xml']} db")
    run("compute_image_mean db")
    red = np.mean([read_image(f"set/{i}.png")[:, :, 2].mean() for i in range(3)])
    assert f"channel [2]: {red:g}" in capsys.readouterr().out
    assert main(["compute_image_mean", "db", "ours"]) == 2


def test_shuffle_keeps_images_with_their_labels():
    Path("long.list").write_text("".join(f"{i % 3}.png {i}\n" for i in range(30)))
    run("convert_imageset --shuffle --seed 1 set long.list db")
    records = [RecordSet("db")[i] for i in range(30)]
    labels = [record.label for record in records]
    assert labels != sorted(labels) == list(range(30))
    for record in records:
        np.testing.assert_array_equal(record.image, read_image(f"set/{record.label % 3}.png"))


def test_annotations_as_tools_really_save_them():
    edit("set/0.xml", "<xmin>2</xmin>", "<xmin> 2.0 </xmin>")
    edit("set/0.xml", "<difficult>1</difficult>", "")
    edit(
        "set/0.xml", "<ymax>19</ymax></bndbox>", "<ymax>19</ymax></bndbox><difficult>1</difficult>"
    )
    edit("set/2.xml", "<width>20</width><height>20", "<width>0</width><height>0")
    content = (
        Path("set/0.xml").read_bytes().replace(b"<size>", "<path>图片</path><size>".encode("gbk"))
    )
    Path("set/我的 0.xml").write_bytes(
        b'\xef\xbb\xbf\r\n<?xml version="1.0" encoding="GBK"?>' + content
    )
    Path("xml.list").write_bytes("\ufeff0.png 我的 0.xml\r\n\r\n1.png 0\r\n2.png\t2.xml".encode())
    run(f"{COMMANDS['xml']} db")
    assert list(open_database("db")) == caffes("xml")


@pytest.mark.parametrize(
    "edits",
    [
        {"<difficult>1": "<difficult>True", "<difficult>0": "<difficult> false "},
        {"<difficult>1": "<difficult>1.0", "<difficult>0</difficult>": "<difficult/>"},
        {"difficult>": "Difficult>", "object>": "Object>"},
        {"<object>": "<objects><object>", "</object>": "</object></objects>"},
        {"<annotation>": '<annotation xmlns="urn:voc">'},
        {"<annotation>": '<?xml version="1.0" encoding="utf-16"?><annotation>'},
    ],
)
def test_other_spellings_of_voc(edits):
    for old, new in edits.items():
        edit("set/0.xml", old, new)
    run(f"{COMMANDS['xml']} db")
    assert list(open_database("db")) == caffes("xml")


def test_an_object_has_each_of_its_boxes_but_not_those_of_its_parts():
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
    Path("set/1.xml").write_text(
        f"<annotation><object><name>cat</name>{box}{box}<part>{box}</part></object></annotation>"
    )
    run(f"{COMMANDS['xml']} db")
    assert len(RecordSet("db")[1].boxes) == 2


@pytest.mark.parametrize(("encoding", "cat"), [("GB2312", "狸猫"), ("ISO-8859-1", "chât")])
def test_xml_is_read_in_the_encoding_that_it_declares(encoding, cat, capsys):
    edit("labelmap.prototxt", '"cat"', f'"{cat}"')
    edit("set/2.xml", "cat", cat)
    content = Path("set/0.xml").read_text().replace("cat", cat).encode(encoding)
    Path("set/0.xml").write_bytes(content)
    assert main([*COMMANDS["xml"].split(), "db"]) == 2
    assert "not in the file's encoding" in capsys.readouterr().err
    Path("set/0.xml").write_bytes(f"<?xml version='1.0' encoding='{encoding}'?>".encode() + content)
    run(f"{COMMANDS['xml']} db")
    assert list(open_database("db")) == caffes("xml")


@pytest.fixture
def coco():
    """The recorded images' files as one, which the list now names."""
    parts = [json.loads(Path(f"set/{i}.json").read_text()) for i in range(3)]
    ids = {"cat": 17, "dog": 18}
    coco = {
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": [{"id": i, "file_name": f"{i}.png", **p["image"]} for i, p in enumerate(parts)],
        "annotations": [
            {**item, "image_id": i, "category_id": ids[item["category_id"]]}
            for i, part in enumerate(parts)
            for item in part["annotation"]
        ],
    }
    Path("set/all.json").write_text(json.dumps(coco))
    Path("json.list").write_text("".join(f"{i}.png all.json\n" for i in range(3)))
    return coco


@pytest.mark.parametrize("spell", [int, str, float, "{:04}".format])
def test_a_whole_coco_file_gives_what_its_parts_give(coco, spell):
    for item in coco["annotations"]:
        item.update({key: spell(item[key]) for key in ("image_id", "category_id", "iscrowd")})
    Path("set/all.json").write_text(json.dumps(coco))
    run(f"{COMMANDS['json']} db")
    assert list(open_database("db")) == caffes("json")


@pytest.mark.parametrize(
    ("mapped", "status"), [(("16", "17"), 0), (("17", "18"), 0), (("16", "17", "18"), 2)]
)
def test_coco_classes_whose_names_are_numbers(coco, mapped, status):
    edit("set/all.json", '"cat"', '"16"')
    edit("set/all.json", '"dog"', '"17"')
    items = (f'item {{ name: "{name}" label: {label} }}' for label, name in enumerate(mapped, 1))
    Path("labelmap.prototxt").write_text("\n".join(items))
    assert main([*COMMANDS["json"].split(), "db"]) == status
    assert status or list(open_database("db")) == caffes("json")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"annotations"', '"annotation"', "has no 'annotations'"),
        ('"id": 1,', '"id": 0,', '"0.png" and "1.png" both have the id 0'),
        ('"id": 18,', '"id": "17",', '"cat" and "dog" both have the id 17'),
        ('"image_id": ', '"image_id": 5', "No annotation file of json.list has a box"),
    ],
)
def test_a_whole_coco_file_that_would_lose_boxes_is_refused(coco, old, new, message, capsys):
    edit("set/all.json", old, new)
    assert main([*COMMANDS["json"].split(), "db"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("db").exists()


def test_a_list_may_say_that_no_image_has_boxes():
    Path("xml.list").write_text("0.png 0\n1.png 0\n")
    run(f"{COMMANDS['xml']} db")
    assert len(list(open_database("db"))) == 2


@pytest.mark.parametrize("size", [(19, 27), (27, 19)])
def test_a_turned_photo_is_stored_the_way_it_was_annotated(size):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    jpeg = encode_image(read_image("set/0.png"), "jpg")
    marker = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    Path("set/0.jpg").write_bytes(jpeg[:2] + marker + jpeg[2:])
    edit("set/0.xml", "27</width><height>19", f"{size[1]}</width><height>{size[0]}")
    Path("one.list").write_text("0.jpg 0.xml")
    run(f"{DETECTION} --encoded set one.list db")
    for color in (None, True):
        assert RecordSet("db", color)[0].image.shape[:2] == size


@pytest.mark.parametrize(
    ("kind", "path", "old", "new", "message"),
    [
        ("xml", "set/2.xml", ">dog<", ">Dogs<", 'Did you mean "dog"'),
        ("xml", "set/2.xml", "</annotation>", "", "set/2.xml is not an annotation file"),
        ("xml", "set/2.xml", "<xmin>3</xmin>", "", "has no 'xmin'"),
        ("xml", "set/2.xml", "<xmin>3<", "<xmin>nan<", "not a place"),
        ("xml", "set/2.xml", "<xmin>3<", "<xmin>30<", "ends before it starts"),
        ("xml", "set/2.xml", "<difficult>0<", "<difficult>hard<", "<difficult> must be 0 or 1"),
        ("xml", "set/2.xml", "object>", "item>", "<bndbox> outside any <object>"),
        ("xml", "set/2.xml", "bndbox>", "robndbox>", "has no 'bndbox'"),
        ("xml", "set/2.xml", "4</xmax><ymax>5", "0.4</xmax><ymax>1.01", "fractions"),
        ("xml", "set/2.xml", "<annotation>", '<?xml encoding="ANSI"?><annotation>', '"ANSI"'),
        ("xml", "xml.list", "0.png 0.xml\n1.png 1.xml\n2.png 2.xml", "1.png 1.xml", "has a box"),
        ("json", "set/2.json", "0.3, 0.1, 3.3, 5", "0.3, 0.1, 0.7, 0.5", "fractions"),
        ("json", "set/2.json", '"iscrowd": 0', '"iscrowd": "some"', "iscrowd must be 0 or 1"),
        ("xml", "xml.list", "2.xml", "3.xml", "xml.list:3: Cannot read set/3.xml"),
        ("xml", "xml.list", "2.png", "3.png", "xml.list:3: there is no image"),
        ("xml", "xml.list", "2.png", "2.txt", "not an image"),
        ("xml", "xml.list", " 2.xml", "", "xml.list:3: expected"),
        ("json", "set/2.json", '"bbox"', '"box"', "has no 'bbox'"),
        ("txt", "set/2.txt", "0.5 0 4 5", "0.5 0.5 0.2 0.1", "Darknet"),
        ("txt", "set/2.txt", "2 0.5", "5 0.5", "no label 5"),
        ("txt", "set/2.txt", " 4 5", " 4", "set/2.txt:1: expected"),
        ("raw", "labels.list", " 7", " seven", "whole-number label"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(kind, path, old, new, message, capsys):
    edit(path, old, new)
    before = set(Path().iterdir())
    assert main([*COMMANDS[kind].split(), "db"]) == 2
    assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == before


def test_check_size_and_an_existing_database(capsys):
    assert main(["convert_imageset", "--check_size=true", "set", "labels.list", "db"]) == 2
    assert main(["convert_imageset", "set", "labels.list", "set"]) == 2
    errors = capsys.readouterr().err
    assert "(3, 26, 17)" in errors and "set already exists" in errors


@pytest.mark.parametrize(
    "source",
    [
        'type: "Data" data_param { source: "db" batch_size: 4 }',
        """type: "ImageData" image_data_param { source: "long.list" root_folder: "set"
            batch_size: 4 shuffle: true rand_skip: 1000 }""",
    ],
)
def test_test_sees_each_image_once(source, capsys, make_net):
    Path("long.list").write_text("".join(f"0.png {i}\n" for i in range(11)))
    run("convert_imageset set long.list db")
    text = f"""layer {{ top: "x" top: "label" {source} }} layer {{ type: "Silence" bottom: "x" }}"""
    Path("net").write_text(text)
    make_net(text).save("weights")
    run("test -model net -weights weights")
    seen = re.findall(r"Batch \d+, label = (\d+)", capsys.readouterr().err)
    assert sorted(map(int, seen)) == list(range(11))


def test_test_runs_fifty_batches_of_endless_data(capsys, make_net):
    text = 'layer { type: "DummyData" top: "x" dummy_data_param { shape { dim: 1 } } }'
    Path("net").write_text(text)
    make_net(text).save("weights")
    run("test -model net -weights weights")
    assert capsys.readouterr().err.count("] Batch ") == 50


def test_preview_draws_the_images_and_their_boxes():
    run(f"{COMMANDS['xml']} db")
    Path("net.prototxt").write_text("""layer {
        name: "data" type: "AnnotatedData" top: "data" top: "label" include { phase: TRAIN }
        data_param { source: "db" batch_size: 8 }
        transform_param { mean_value: 100 resize_param { height: 256 width: 256 } }
        annotated_data_param { label_map_file: "labelmap.prototxt" } }""")
    run("preview net.prototxt --count 2 -o sheet.png")
    tiles = [read_image("sheet.png")[4:260, left : left + 256] for left in (4, 264)]
    cv2 = pytest.importorskip("cv2")
    boxed, empty = (cv2.resize(read_image(f"set/{i}.png"), (256, 256)) for i in range(2))
    np.testing.assert_array_equal(tiles[1], empty)
    assert 0.01 < (tiles[0] != boxed).any(axis=2).mean() < 0.2
    assert main(["preview", "net.prototxt", "--phase", "test"]) == 2

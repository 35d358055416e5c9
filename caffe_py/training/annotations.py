"""Boxes from annotation files: PASCAL VOC XML, COCO JSON and plain text."""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from .. import files
from ..errors import FormatError, did_you_mean
from ..formats.listfile import read_lines
from ..proto.caffe_pb2 import AnnotationGroup

Size = tuple[int, int]  # height, width

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Box(NamedTuple):
    label: int
    corners: list[float]
    """xmin, ymin, xmax, ymax in pixels."""
    difficult: bool = False


class Annotations(NamedTuple):
    boxes: list[Box]
    size: Size | None = None
    """The image's size as the file states it."""

    def groups(self, image_size: Size) -> list[AnnotationGroup]:
        """The boxes by class, as fractions of the stated size, or else of `image_size`."""
        height, width = self.size or image_size
        extent = np.array((width, height) * 2, np.float32)
        groups: dict[int, AnnotationGroup] = {}
        for label, corners, difficult in self.boxes:
            group = groups.setdefault(label, AnnotationGroup(group_label=label))
            box = group.annotation.add(instance_id=len(group.annotation)).bbox
            box.xmin, box.ymin, box.xmax, box.ymax = np.array(corners, np.float32) / extent
            box.difficult = difficult
        return list(groups.values())


class AnnotationReader:
    """Reads files of one `kind`: "xml", "json" or "txt". `labels` maps class names to numbers."""

    def __init__(self, kind: str, labels: Mapping[str, int]) -> None:
        self._kind, self._labels = kind, labels
        self._collections: dict[str, dict[str, list[Any]]] = {}
        self._loading = threading.Lock()

    def read(self, path: str, image: str) -> Annotations:
        """The boxes of the file `image`, whose name matters if `path` covers many images."""
        if self._kind == "txt":
            return self._text(path)
        try:
            return self._voc(path) if self._kind == "xml" else self._coco(path, image)
        except KeyError as error:
            raise FormatError(f"{path} has no {error}, which an annotation needs.") from None
        except (SyntaxError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise FormatError(
                f"{path} is not an annotation file of --label_type={self._kind}: {error}."
            ) from None
        except RecursionError:
            raise FormatError(f"{path} is nested too deeply to be an annotation file.") from None

    def _voc(self, path: str) -> Annotations:
        # Labelling tools write the image's path in the system's encoding, whatever they declare.
        root = ElementTree.fromstring(
            files.read_text(path).strip().encode(errors="replace").decode()
        )
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        boxes = []
        for item in root.iterfind("object"):
            label = self._label([_field(item, "name")], path)
            corners = [_field(item, f"bndbox/{name}") for name in _CORNERS]
            difficult = item.findtext("difficult", "").strip() == "1"
            boxes.append(_box(label, corners, difficult, path))
        return Annotations(boxes, _size(root.findtext("size/height"), root.findtext("size/width")))

    def _coco(self, path: str, image: str) -> Annotations:
        entry = self._coco_entry(path, image)
        boxes = []
        for item in entry["annotation"]:
            category = item["category_id"]
            label = self._label([str(category), *entry.get("names", {}).get(category, ())], path)
            x, y, width, height = map(np.float32, item["bbox"])
            boxes.append(_box(label, [x, y, x + width, y + height], item.get("iscrowd"), path))
        about = entry.get("image", {})
        return Annotations(boxes, _size(about.get("height"), about.get("width")))

    def _coco_entry(self, path: str, image: str) -> Any:
        """One image's part of a whole COCO file, or a file that the fork's scripts split off."""
        with self._loading:
            if path not in self._collections:
                content = json.loads(files.read_bytes(path).decode("utf-8-sig", "replace"))
                if "images" not in content:
                    return content
                self._collections[path] = _by_file_name(content)
        found = self._collections[path].get(Path(image).name, [])
        if len(found) > 1:
            found = [e for e in found if f"/{image}".endswith(f"/{e['image']['file_name']}")]
        if len(found) != 1:
            raise FormatError(f'{path} has no single image whose file_name fits "{image}".')
        return found[0]

    def _text(self, path: str) -> Annotations:
        boxes = []
        for number, line in read_lines(path):
            where = f"{path}:{number}"
            label, *corners = line.split()
            try:
                box = _box(int(label), corners, False, where)
            except ValueError:
                raise FormatError(
                    f'{where}: expected "label xmin ymin xmax ymax", but found "{line}".'
                ) from None
            if 0 < max(box.corners) <= 1 and any(corner % 1 for corner in box.corners):
                raise FormatError(
                    f"{where}: corners must be in pixels, but these are fractions, as in Darknet's "
                    "labels."
                )
            if self._labels and box.label not in self._labels.values():
                raise FormatError(f"{where}: the label map has no label {box.label}.")
            boxes.append(box)
        return Annotations(boxes)

    def _label(self, names: list[str], path: str) -> int:
        for name in names:
            if name in self._labels:
                return self._labels[name]
        hint = did_you_mean(names[-1], self._labels)
        raise FormatError(f'{path} has the class "{names[-1]}", but the label map does not.{hint}')


def _by_file_name(coco: Any) -> dict[str, list[Any]]:
    names = {category["id"]: [str(category["name"])] for category in coco.get("categories", ())}
    by_id, by_name = defaultdict(list), defaultdict(list)
    for item in coco.get("annotations", ()):
        by_id[item["image_id"]].append(item)
    for image in coco["images"]:
        entry = {"image": image, "annotation": by_id[image["id"]], "names": names}
        by_name[Path(image["file_name"]).name].append(entry)
    return by_name


def _field(element: ElementTree.Element, name: str) -> str:
    if (text := element.findtext(name)) is None:
        raise KeyError(name)
    return text.strip()


def _size(height: Any, width: Any) -> Size | None:
    size = int(float(height or 0)), int(float(width or 0))
    return size if min(size) > 0 else None


def _box(label: int, values: Iterable[Any], difficult: object, where: str) -> Box:
    corners = xmin, ymin, xmax, ymax = [float(value) for value in values]
    if not 0 <= label < 1 << 31:
        raise FormatError(f"{where} has the label {label}, which is out of range.")
    if not all(math.isfinite(corner) and abs(corner) < 1 << 31 for corner in corners):
        raise FormatError(f"{where} has the box {corners}, which is not a place in an image.")
    if (xmin > xmax or ymin > ymax) and max(corners) > 1:
        raise FormatError(
            f"{where} has the box {corners}, which ends before it starts. "
            "The order is xmin, ymin, xmax, ymax."
        )
    return Box(label, corners, bool(difficult))

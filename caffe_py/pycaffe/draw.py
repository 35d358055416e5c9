"""`caffe.draw`: a net as a Graphviz graph. It needs pydot, and Graphviz for all but dot text."""

from pathlib import Path
from typing import Any

from ..errors import FormatError, MissingExtraError
from ..formats.upgrade import upgrade_net
from ..proto.caffe_pb2 import LayerParameter, NetParameter, PoolingParameter
from ..runtime import files
from ..runtime.extras import require

LAYER_STYLE_DEFAULT = {"shape": "box", "style": "filled"}
NEURON_LAYER_STYLE = {"shape": "box", "style": "filled,rounded", "fillcolor": "#d3ecd0"}
BLOB_STYLE = {"shape": "ellipse", "style": "filled", "fillcolor": "#eeeeee"}

_CONVOLUTIONS = ("Convolution", "Deconvolution")
_COLOURS = dict.fromkeys(_CONVOLUTIONS, "#f5b7a8") | {
    "Pooling": "#fbdc9c",
    "InnerProduct": "#d9c2f0",
}
_TEXT_FORMATS = ("raw", "dot", "gv")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\r": "", "\0": ""})


def choose_color_by_layertype(layertype: str) -> str:
    return _COLOURS.get(layertype, "#bcd6f2")


def get_pooling_types_dict() -> dict[int, str]:
    return {number: name for name, number in PoolingParameter.PoolMethod.items()}


def get_edge_label(layer: LayerParameter) -> str:
    """The batch size or the number of channels that a layer's settings give its top."""
    labels = {
        **dict.fromkeys(_CONVOLUTIONS, str(layer.convolution_param.num_output)),
        "InnerProduct": str(layer.inner_product_param.num_output),
        "Data": f"Batch {layer.data_param.batch_size}",
    }
    return labels.get(layer.type, '""')


def get_layer_lr_mult(layer: LayerParameter) -> tuple[float, float]:
    """The multipliers of the weights and of the bias."""
    weights, bias, *_ = (*(spec.lr_mult for spec in layer.param), 1.0, 1.0)
    return weights, bias


def get_layer_label(layer: LayerParameter, rankdir: str, display_lrm: bool = False) -> str:
    """Quoted for Graphviz; on one line if the graph runs down the page."""
    lines = [layer.name, f"({layer.type})"]
    if layer.type == "Pooling":
        lines[1] = f"(Pooling {get_pooling_types_dict()[layer.pooling_param.pool]})"
        is_global = layer.pooling_param.global_pooling
        lines += ["global"] if is_global else _window(layer.pooling_param)
    elif layer.type in _CONVOLUTIONS:
        lines += _window(layer.convolution_param)
    if display_lrm and layer.type in (*_CONVOLUTIONS, "InnerProduct"):
        lines.append("lr mult: {:.1f}, {:.1f}".format(*get_layer_lr_mult(layer)))
    return _quoted((" " if rankdir in ("TB", "BT") else "\n").join(lines))


def _window(settings: Any) -> list[str]:
    lines = []
    for field, default in (("kernel_size", 1), ("stride", 1), ("pad", 0)):
        stem, sizes = field.removesuffix("_size"), getattr(settings, field)
        if settings.HasField(f"{stem}_h"):
            sizes = [getattr(settings, f"{stem}_{axis}") for axis in "hw"]
        text = sizes if isinstance(sizes, int) else "x".join(map(str, sizes)) or default
        lines.append(f"{field.replace('_', ' ')}: {text}")
    return lines


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def _is_in_phase(layer: LayerParameter, phase: int | None) -> bool:
    if phase is None:
        return True
    if layer.include:
        return any(rule.phase == phase or not rule.HasField("phase") for rule in layer.include)
    return not any(rule.phase == phase and rule.HasField("phase") for rule in layer.exclude)


def get_pydot_graph(
    caffe_net: NetParameter,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    """A `pydot.Dot` of the layers of `phase`, or of all. `rankdir` is LR, RL, TB or BT."""
    pydot = require("pydot", "Drawing a net")
    graph = pydot.Dot("net", graph_type="digraph", rankdir=rankdir)
    blobs: dict[str, str] = {}

    # Users' names only ever appear in quoted labels.
    def blob_node(name: str) -> str:
        if name not in blobs:
            blobs[name] = f"blob{len(blobs)}"
            graph.add_node(pydot.Node(blobs[name], label=_quoted(name), **BLOB_STYLE))
        return blobs[name]

    for index, layer in enumerate(upgrade_net(caffe_net).layer):
        if not _is_in_phase(layer, phase):
            continue
        node = f"layer{index}"
        style = {"fillcolor": choose_color_by_layertype(layer.type), **LAYER_STYLE_DEFAULT}
        if layer.top and list(layer.top) == list(layer.bottom):
            style = NEURON_LAYER_STYLE
        label = get_layer_label(layer, rankdir, display_lrm)
        graph.add_node(pydot.Node(node, label=label, **style))
        for name in layer.bottom:
            graph.add_edge(pydot.Edge(blob_node(name), node))
        for name in layer.top:
            label = get_edge_label(layer) if label_edges else '""'
            graph.add_edge(pydot.Edge(node, blob_node(name), label=label))
    return graph


def draw_net(
    caffe_net: NetParameter,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """The bytes of a picture in one of Graphviz's formats, or of dot text for raw, dot and gv."""
    graph = get_pydot_graph(caffe_net, rankdir, phase=phase, display_lrm=display_lrm)
    if not ext:
        raise FormatError("A drawing needs a format. End the file's name in .svg, .png or .dot.")
    if ext in _TEXT_FORMATS:
        return str(graph.to_string()).encode()
    try:
        return bytes(graph.create(format=ext, encoding="utf-8"))
    except OSError as error:
        raise MissingExtraError(
            f"Drawing a net as {ext} needs Graphviz's dot. Install it, or write a .dot file."
        ) from error
    except AssertionError as error:  # pydot's report of a failed run
        raise FormatError(f'Graphviz cannot draw the net as "{ext}". Try svg or png.') from error


def draw_net_to_file(
    caffe_net: NetParameter,
    filename: files.StrPath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """Draw in the format that the file's extension names."""
    ext = Path(filename).suffix.removeprefix(".").lower()
    files.write_bytes(filename, draw_net(caffe_net, rankdir, ext, phase, display_lrm))

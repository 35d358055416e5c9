"""Turns a draft into a port of some precision, and runs it in ONNX Runtime."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import caffe_py
from caffe_py.errors import ShapeError
from caffe_py.formats.onnx import export_onnx

PRECISIONS = ("float32", "float16", "bfloat16", "int8-tensor", "int8-channel")
_SHORT_FLOATS = {"float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}
_NEVER_QUANTISED = {"Mul", "Div", "Sqrt", "ReduceSum"}
"""The inside of a Normalize, which runtimes compute in floating point."""


@dataclass(frozen=True)
class Recipe:
    precision: str = "float32"
    calibration: tuple = ()
    is_symmetric: bool = False
    """Whether int8 activations have zero at 0, as in TensorRT, and not where the range puts it."""
    softmax_on_host: bool = False
    """If so, the heads are the values before Softmax, and int8 leaves it in float32."""


@dataclass(frozen=True)
class Outline:
    """A net's blobs, by their part in a port."""

    ends: list
    """What the port computes at its own precision. The decoding follows in float32."""
    logits: list
    """`ends`, with the values before Softmax in the place of those after it."""
    priors: list
    detections: list


def outline(net):
    writers = {top: node for node in net.nodes for top in node.top_names}

    def before_softmax(name):
        node = writers[name]
        while node.type == "Flatten":
            node = writers[node.bottom_names[0]]
        return node.bottom_names[0] if node.type == "Softmax" else name

    ends, priors, detections = net.outputs, [], []
    if net.nodes[-1].type == "DetectionOutput":
        *ends, all_priors = net.nodes[-1].bottom_names
        priors = [*(name for name in writers if writers[name].type == "PriorBox"), all_priors]
        detections = net.outputs
    return Outline(ends, [before_softmax(name) for name in ends], priors, detections)


def _build(draft, image):
    net = caffe_py.Net(draft.param, caffe_py.TEST)
    net.accept_unfilled()
    for name, blobs in net.params.items():
        for blob, values in zip(blobs, draft.weights[name], strict=True):
            if blob.data.shape != values.shape:
                raise ShapeError(f"The weights of {name} no longer fit.")
            blob.data[...] = values
    net.blobs[net.inputs[0]].reshape(*image.shape)
    return net


def run_port(draft, parts, recipe, image):
    """Every blob that the port has, under its Caffe name. BatchNorm and Scale are merged."""
    net = _build(draft, image)
    feed = {net.inputs[0]: image}
    body = export_onnx(net, parts.ends)
    _shift_padding(body, draft.shifted)
    blobs = [name for name in net.blobs if name not in feed]
    if recipe.precision in _SHORT_FLOATS:
        _round(body, _SHORT_FLOATS[recipe.precision], blobs)
    elif recipe.precision != "float32":
        body = _quantised(body, recipe)
    dump = feed | _run(body, feed, _tensors(body, blobs), recipe.precision == "float32")
    if parts.detections:
        whole = export_onnx(net, [*parts.ends, *parts.priors, *parts.detections])
        priors = (tensor for tensor in whole.graph.initializer if tensor.name in parts.priors)
        dump |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in priors}
        decoding = onnx.utils.Extractor(whole).extract_model(parts.ends, parts.detections)
        ends = {name: dump[name] for name in parts.ends}
        dump |= _run(decoding, ends, _tensors(decoding, parts.detections), optimised=True)
    return dump


def _shift_padding(model, layers):
    """TensorFlow's padding for Caffe's: what lay on one side goes to the other."""
    for node in model.graph.node:
        for attribute in node.attribute:
            if node.name in layers and attribute.name == "pads":
                top, left, bottom, right = attribute.ints
                move = 1 if top else -min(bottom, 1)
                attribute.ints[:] = top - move, left - move, bottom + move, right + move


def _round(model, short_float, blobs):
    """Round the blobs, and all that a convolution or inner product reads: weights too."""
    nodes = []

    def cast_pair(source, target):
        short = f"{target} short"
        nodes.append(helper.make_node("Cast", [source], [short], to=short_float))
        nodes.append(helper.make_node("Cast", [short], [target], to=TensorProto.FLOAT))

    for node in model.graph.node:
        if node.op_type in ("Conv", "Gemm"):
            for i, name in enumerate(node.input):
                node.input[i] = f"{node.name} operand {i}"
                cast_pair(name, node.input[i])
        nodes.append(node)
        if (name := node.output[0]) in blobs:
            node.output[0] = f"{name} unrounded"
            cast_pair(node.output[0], name)
    del model.graph.node[:]
    model.graph.node.extend(nodes)


class _Calibration(CalibrationDataReader):
    def __init__(self, name, images):
        self._feeds = ({name: image} for image in images)

    def get_next(self):
        return next(self._feeds, None)


def _quantised(model, recipe):
    constants = {tensor.name for tensor in model.graph.initializer}
    in_float = [
        node.name
        for node in model.graph.node
        if node.op_type in _NEVER_QUANTISED
        or (node.op_type == "Add" and node.input[1] in constants)
        or (node.op_type == "Softmax" and recipe.softmax_on_host)
    ]
    if recipe.softmax_on_host:
        in_float += _after_softmax(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_static(
            model,
            path,
            _Calibration(model.graph.input[0].name, recipe.calibration),
            per_channel=recipe.precision == "int8-channel",
            nodes_to_exclude=in_float,
            extra_options={"ActivationSymmetric": recipe.is_symmetric},
        )
        return onnx.load(path)


def _after_softmax(model):
    tensors, names = set(), []
    for node in model.graph.node:
        if node.op_type == "Softmax" or tensors.intersection(node.input):
            tensors.update(node.output)
            names.append(node.name)
    return names


def _tensors(model, blobs):
    """The tensor that holds each blob as the next layer sees it."""
    made = {name for node in model.graph.node for name in node.output}
    tensors = {name: name for name in blobs if name in made}
    for name in tensors:
        if (dequantised := f"{name}_DequantizeLinear_Output") in made:
            tensors[name] = dequantised
    return tensors


def _run(model, feed, tensors, optimised):
    """Unoptimised, roundings stay where they are, and no CPU's int8 kernel can saturate."""
    declared = {output.name for output in model.graph.output}
    for name in tensors.values():
        if name not in declared:
            model.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(tensors, session.run(list(tensors.values()), feed), strict=True))

"""Today's names for the layer types of the V0 and V1 formats."""

from ..proto.caffe_pb2 import V1LayerParameter

# Most old names are today's, apart from case and underscores.
_CURRENT = """AbsVal Accuracy ArgMax BNLL Concat ContrastiveLoss Convolution Data Deconvolution
    Dropout DummyData Eltwise EuclideanLoss Exp Flatten HDF5Data HDF5Output HingeLoss Im2col
    ImageData InfogainLoss InnerProduct LRN MemoryData MultinomialLogisticLoss MVN Pooling Power
    ReLU Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax Split TanH Threshold WindowData"""
_TYPES = {name.lower(): name for name in _CURRENT.split()} | {
    "conv": "Convolution",
    "images": "ImageData",
    "pool": "Pooling",
    "softmaxloss": "SoftmaxWithLoss",
}
_V1_NAMES: dict[int, str] = {number: name for name, number in V1LayerParameter.LayerType.items()}


def type_from_v0(name: str) -> str:
    """Empty if the name is unknown."""
    return _TYPES.get(name.lower().replace("_", ""), "")


def type_from_v1(number: int) -> str:
    """Empty if the number is unknown, as those that forks added are."""
    return type_from_v0(_V1_NAMES.get(number, ""))

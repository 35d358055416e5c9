"""The operators that layers describe themselves with.

An operator reads its layer's bottoms and writes its tops, in Caffe's axis order. It holds no sizes
of its own inputs or outputs: those are the blobs'. Axes are non-negative. Arrays are on the host.
"""

import math
from dataclasses import dataclass
from typing import Literal

from ..maths.window import Window
from ..proto.caffe_pb2 import DetectionOutputParameter
from ..runtime.device import Array, Shape


@dataclass(frozen=True, eq=False)
class Op:
    """A runner that does not know an operator calls the layer's `forward`."""


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """The top depends on the bottoms' shapes alone; the layer's `forward` computes it."""


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """Each top has the bottom's values in their order, as after Flatten."""


@dataclass(frozen=True, eq=False)
class Identity(Reshape):
    """A Reshape that never changes the shape: Split, or Dropout at test time."""


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    order: Shape


@dataclass(frozen=True, eq=False)
class Concat(Op):
    axis: int


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """The tops are consecutive parts of the bottom."""

    axis: int


@dataclass(frozen=True, eq=False)
class Crop(Op):
    """The part of the first bottom that starts at `offsets`, one per axis."""

    offsets: Shape


@dataclass(frozen=True, eq=False)
class ShuffleChannels(Op):
    """View the channels as (groups, rest) and transpose them."""

    groups: int


@dataclass(frozen=True, eq=False)
class Repeat(Op):
    """Nearest-neighbour upsampling of an image by whole factors (rows, columns)."""

    factors: Shape


@dataclass(frozen=True, eq=False)
class Convolution(Op):
    """2-D, on (N, C, H, W). `weights` is (outputs, C / groups, kh, kw)."""

    weights: Array
    bias: Array | None
    window: Window
    groups: int


@dataclass(frozen=True, eq=False)
class Deconvolution(Op):
    """2-D, on (N, C, H, W). `weights` is (C, outputs / groups, kh, kw)."""

    weights: Array
    bias: Array | None
    window: Window
    groups: int


@dataclass(frozen=True, eq=False)
class Dense(Op):
    """Flatten from `axis` on, and multiply by `weights`, which is (outputs, inputs)."""

    weights: Array
    bias: Array | None
    axis: int


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """y = scale·x + shift. Each is a number, or a vector along axis 1."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """y = min(max(x, low) + slope·min(x, 0), high). `slope` may be a vector along axis 1."""

    low: float = 0.0
    high: float = math.inf
    slope: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Clip(Activation):
    """Without the term of the slope, which makes NaN of minus infinity."""


@dataclass(frozen=True, eq=False)
class Function(Op):
    """y = name(scale·x + shift), elementwise.

    `constant` is the exponent of "power", the alpha of "elu", the beta of "swish", the threshold
    of "step", and a factor on the result of "log".
    """

    name: Literal[
        "sigmoid", "tanh", "abs", "exp", "log", "power", "elu", "swish", "softplus", "step"
    ]
    constant: float = 1.0
    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True, eq=False)
class Eltwise(Op):
    """Combine bottoms of one shape. A sum has one coefficient per bottom."""

    operation: Literal["sum", "product", "max"]
    coefficients: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Broadcast(Op):
    """Combine the first bottom with the second, whose axes line up with its own from `axis` on."""

    operation: Literal["sum", "product"]
    axis: int


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """2-D pooling; global if `window` is None. The top's shape tells how the size was rounded.

    "average" counts the explicit padding in its divisor, and "average_inside" does not.
    """

    method: Literal["max", "average", "average_inside"]
    window: Window | None


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    axis: int


@dataclass(frozen=True, eq=False)
class Normalize(Op):
    """y = scale·x / sqrt(Σx² + eps), summed over channels, or over all but the batch axis."""

    scale: Array | float
    eps: float
    across_spatial: bool


@dataclass(frozen=True, eq=False)
class LocalResponse(Op):
    """y = x·(k + alpha·mean(x²))^-beta, over `size` channels or size x size pixels."""

    size: int
    alpha: float
    beta: float
    k: float
    across_channels: bool


@dataclass(frozen=True, eq=False)
class Weights(Op):
    """The top is a learned array."""

    values: Array


@dataclass(frozen=True, eq=False)
class GeneralConvolution(Op):
    """`each` on every bottom, with the channels at `axis` and any number of axes after them."""

    each: Convolution | Deconvolution
    axis: int


@dataclass(frozen=True, eq=False)
class GeneralAffine(Op):
    """y = scale·x + shift, where both line up with x from `axis` on.

    The scale is the second bottom if there is one. What is None is left out.
    """

    scale: Array | None
    shift: Array | None
    axis: int


@dataclass(frozen=True, eq=False)
class Axpy(Op):
    """a·x + y of three bottoms, where `a` has one value for each plane."""


@dataclass(frozen=True, eq=False)
class Tile(Op):
    axis: int
    copies: int


@dataclass(frozen=True, eq=False)
class Reorg(Op):
    """Depth-to-space if `reverse`; otherwise the inverse of that of the bottom's own shape."""

    stride: int
    reverse: bool


@dataclass(frozen=True, eq=False)
class Lookup(Op):
    """The rows that the last bottom lists: of `table` plus `bias`, or else of the first bottom."""

    table: Array | None = None
    bias: Array | None = None


@dataclass(frozen=True, eq=False)
class Interpolate(Op):
    """Cut `margins` (before, after) off an image, and resize it bilinearly, corner on corner."""

    margins: tuple[int, int]


@dataclass(frozen=True, eq=False)
class PoolWithPositions(Op):
    """Max pooling whose second top has the position h·W + w of each first maximum."""

    window: Window | None


@dataclass(frozen=True, eq=False)
class Unpool(Op):
    """Each value goes to the position h·W + w that the second bottom gives, among zeros."""


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """`factor` times a sum over the axes from `axis` on."""

    method: Literal["sum", "mean", "magnitudes", "squares"]
    axis: int
    factor: float


@dataclass(frozen=True, eq=False)
class Standardize(Op):
    """y = (x - mean) / (deviation + eps) over the axes from `axis` on; x - mean without `eps`."""

    axis: int
    eps: float | None


@dataclass(frozen=True, eq=False)
class ArgMax(Op):
    """The indices of the `count` largest values along `axis`, the later of equal ones first.

    `with_values` gives the values instead. Without an axis each sample is searched whole, and the
    values follow the indices.
    """

    count: int
    axis: int | None
    with_values: bool


@dataclass(frozen=True, eq=False)
class Region(Op):
    """View the channels as (anchors, values), and activate some of the values.

    Each array of `softmax_groups` is (groups, members), and holds indices of values.
    """

    anchors: int
    logistic: tuple[slice, ...]
    softmax_groups: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class RoIPool(Op):
    """Fast R-CNN's maximum of each bin, from features and RoIs of [image, x1, y1, x2, y2]."""

    spatial_scale: float


@dataclass(frozen=True, eq=False)
class RoIAlign(Op):
    """Caffe2's mean of bilinear samples in each bin. RoIs without an image are in the first."""

    spatial_scale: float
    sampling_ratio: int
    aligned: bool


@dataclass(frozen=True, eq=False)
class PositionSensitivePool(Op):
    """R-FCN's mean of each bin of each RoI, each in a channel of its own."""

    spatial_scale: float


@dataclass(frozen=True, eq=False)
class Propose(Op):
    """Faster R-CNN's Proposal, whose bottoms it has. The number of RoIs depends on their values.

    `anchors` (A, 4) are the first cell's, in inclusive pixels. A cut of 0 or less keeps everything.
    """

    anchors: Array
    stride: float
    min_size: float
    cut_before_nms: int
    cut_after_nms: int
    nms_threshold: float


@dataclass(frozen=True, eq=False)
class Detect(Op):
    """SSD's DetectionOutput, whose bottoms it has. The number of rows depends on their values."""

    param: DetectionOutputParameter

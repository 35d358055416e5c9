"""The GPU's forms of the kernels in `caffe_py.maths` whose bodies are absent or too costly."""

from . import convolution, matching, pooling, rois, suppression

__all__ = ["convolution", "matching", "pooling", "rois", "suppression"]

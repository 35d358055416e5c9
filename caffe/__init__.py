"""`import caffe` gives caffe-py."""

from caffe_py import *  # noqa: F403

from caffe_py import *  # noqa: F403

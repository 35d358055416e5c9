from caffe_py.dnn import *  # noqa: F403

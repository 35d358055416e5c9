from caffe_py.pycaffe.classifier import *  # noqa: F403

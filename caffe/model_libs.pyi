from caffe_py.pycaffe.model_libs import *  # noqa: F403

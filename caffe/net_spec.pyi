from caffe_py.pycaffe.net_spec import *  # noqa: F403

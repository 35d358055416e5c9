from caffe_py.proto.caffe_pb2 import *  # noqa: F403

"""Bounds on input, far above real use. Anything past them is refused before memory is allocated."""

TEXT_FILE_BYTES = 64 << 20
BINARY_FILE_BYTES = (1 << 31) - 1  # protobuf's own limit
NESTING_DEPTH = 32
BLOB_AXES = 32  # as in Caffe
BLOB_ELEMENTS = (1 << 31) - 1  # as in Caffe
NET_BYTES = 256 << 30  # all of a net's blobs and parameters together

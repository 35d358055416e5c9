"""The schema beside a script's own."""

import os
import subprocess
import sys

import pytest

# What protoc writes, for a schema that gives our names other fields.
OWN = """
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
file.message_type.add(name="NetParameter").field.add(name="own", number=1, type="TYPE_INT32")
file.enum_type.add(name="Phase").value.add(name="TEST", number=5)
DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "caffe_pb2", globals())
"""
USE = """
import pickle
from google.protobuf import text_format

net = text_format.Parse('layer { name: "a" phase: TEST }', ours.NetParameter())
assert isinstance(net.layer[0], ours.LayerParameter)
assert net.DESCRIPTOR.full_name == "caffe.NetParameter"
assert (ours.TEST, ours.Phase.Name(1), own.TEST) == (1, "TEST", 5)
assert ours.BlobShape(dim=[1, 2]).SerializeToString() == bytes([10, 2, 1, 2])  # packed
for message in (net, net.layer[0], own.NetParameter(own=3)):
    copy = pickle.loads(pickle.dumps(message))
    assert type(copy) is type(message) and copy == message
"""


@pytest.mark.parametrize("implementation", ["upb", "python"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_script_may_bring_its_own_schema(tmp_path, order, implementation):
    (tmp_path / "caffe_pb2.py").write_text(OWN)
    imports = ["import caffe_pb2 as own", "from caffe.proto import caffe_pb2 as ours"][::order]
    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", "\n".join([*imports, USE])],
        cwd=tmp_path,
        env={**os.environ, "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": implementation},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

"""The schema's messages and enums, under the names that protoc would give them.

They have a pool of their own. protoc's modules share one, where a name can be defined only once,
so this module could not share a process with a script's own caffe_pb2.py.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal import builder, enum_type_wrapper


def _definitions():
    compiled = Path(__file__).with_name("caffe.binpb").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    schema = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    names = {"DESCRIPTOR": schema}
    builder.BuildMessageAndEnumDescriptors(schema, names)
    for name, enum in schema.enum_types_by_name.items():
        names[f"_{name.upper()}"] = enum
        names[name] = enum_type_wrapper.EnumTypeWrapper(enum)
        names.update(names[name].items())
    for name, message in schema.message_types_by_name.items():
        names[name] = message_factory.GetMessageClass(message)
        names[name].__module__ = __name__  # where pickle looks for it
    names["__all__"] = [name for name in names if not name.startswith("_")]
    return names


globals().update(_definitions())

#!/bin/sh
# Compile caffe.proto into caffe_py/proto. With --check, only verify that the result there is current.
#
# The compiler is old on purpose, and so has an environment of its own: what it writes suits the
# protobuf of its compiler and newer ones, and caffe-py supports 4.25 onwards.
set -eu
cd "$(dirname "$0")/.."

case "${1:-}" in
    "" | --check) ;;
    *) echo "usage: $0 [--check]" >&2; exit 2 ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tools=${PROTOC_VENV:-$work/venv}  # set PROTOC_VENV to keep the compiler between runs
if [ ! -x "$tools/bin/protoc-gen-mypy" ]; then
    "${PYTHON:-python3}" -m venv "$tools"  # 3.11 or 3.12: this grpcio-tools has no later wheels
    "$tools/bin/pip" install --quiet grpcio-tools==1.62.3 mypy-protobuf==3.5.0
fi

mkdir -p "$work/caffe_py/proto"
"$tools/bin/python" -W ignore -m grpc_tools.protoc --proto_path=caffe_py/proto=proto \
    --plugin="$tools/bin/protoc-gen-mypy" --mypy_out="quiet:$work" \
    --descriptor_set_out="$work/caffe_py/proto/caffe.binpb" caffe_py/proto/caffe.proto

for file in caffe_py/proto/caffe.binpb caffe_py/proto/caffe_pb2.pyi; do
    if [ "${1:-}" != --check ]; then
        cp "$work/$file" "$file"
    elif ! cmp -s "$work/$file" "$file"; then
        echo "$file is out of date. Run proto/compile.sh." >&2
        exit 1
    fi
done

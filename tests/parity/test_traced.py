import pytest

from caffe_py import Net
from caffe_py.parity.traced import NetGraph

BRANCHES = """
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 1 dim: 2 dim: 3 dim: 3 } } }
layer { name: "first" type: "%s" bottom: "x" top: "a" }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "other" type: "Sigmoid" bottom: "x" top: "b" }
"""


@pytest.mark.parametrize(
    ("kind", "last_writer"),
    [("Flatten", "relu"), ("Concat", "relu"), ("Permute", "relu"), ("TanH", "in")],
)
def test_working_in_place_on_a_view_overwrites_its_source(tmp_path, kind, last_writer):
    path = tmp_path / "net.prototxt"
    path.write_text(BRANCHES % kind)
    graph = NetGraph(Net(path))
    assert graph.writer[graph.final[graph.inputs[0]]].name == last_writer
    assert [step.name for step in graph.steps] == [node.name for node in graph.net.nodes]
    assert graph.used <= graph.writer.keys()

import numpy as np
import pytest

from caffe_py.errors import DataError

BOX, ELSEWHERE = [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]


@pytest.fixture
def evaluator(one_layer):
    def make(detections, labels, settings=""):
        text = f'type: "DetectionEvaluate" detection_evaluate_param {{ num_classes: 3 {settings} }}'
        return one_layer(text, detections=[[detections]], labels=[[labels]])

    return make


def test_the_best_detection_claims_a_truth_and_difficult_ones_are_excused(evaluator):
    detections = [
        [0, 1, 0.25, *BOX],
        [0, 1, 0.75, *BOX],
        [0, 2, 0.5, *BOX],
        [0, 1, 0.5, *ELSEWHERE],
    ]
    labels = [[0, 1, 0, *BOX, 0], [0, 1, 1, *ELSEWHERE, 1]]
    found = evaluator(detections, labels, "evaluate_difficult_gt: false").forward()["out"]
    assert found[0, 0].tolist() == [
        [-1, 1, 1, -1, -1],
        [-1, 2, 0, -1, -1],
        [0, 1, 0.75, 1, 0],
        [0, 1, 0.5, 0, 0],
        [0, 1, 0.25, 0, 1],
        [0, 2, 0.5, 0, 1],
    ]


def test_placeholders_leave_only_the_counts(evaluator):
    found = evaluator([[0] + [-1] * 6], [[-1] * 8]).forward()["out"]
    assert found[0, 0].tolist() == [[-1, 1, 0, -1, -1], [-1, 2, 0, -1, -1]]


def test_an_image_without_detections_still_takes_its_line_of_the_size_file(evaluator, tmp_path):
    """The IoU is 0.4 in a large image, and 0.5 at 10 x 10, where the last pixel weighs more."""
    sizes = tmp_path / "sizes.txt"
    sizes.write_text("a 1000 1000\nb 10 10\nc 10 10\nd 1000 1000\n")
    labels = [[0, 1, 0, *BOX, 0], [1, 1, 0, *BOX, 0]]
    net = evaluator([[1, 1, 1, 0, 0, 0.2, 0.5]], labels, f'name_size_file: "{sizes.as_posix()}"')
    assert [net.forward()["out"][0, 0, -1, 3] for _ in range(3)] == [1, 0, 1]


def test_an_image_with_neither_detections_nor_truths_takes_its_line(make_net, tmp_path):
    """Only a batch's first image has a box, which is right if that image is 10 x 10."""
    sizes = tmp_path / "sizes.txt"
    sides = [1000, 1000, 10, 1000, 1000, 1000, 1000, 10, 1000]
    sizes.write_text("".join(f"name {side} {side}\n" for side in sides))
    net = make_net(f"""
        input: ["loc", "conf", "priors", "labels"]
        input_shape {{ dim: [2, 4] }} input_shape {{ dim: [2, 2] }}
        input_shape {{ dim: [1, 2, 4] }} input_shape {{ dim: [1, 1, 1, 8] }}
        layer {{ type: "DetectionOutput" bottom: ["loc", "conf", "priors"] top: "found"
                 detection_output_param {{ num_classes: 2 confidence_threshold: 0.5 }} }}
        layer {{ type: "Silence" bottom: "found" }}
        layer {{ type: "DetectionEvaluate" bottom: ["found", "labels"] top: "out"
            detection_evaluate_param {{ num_classes: 2 name_size_file: "{sizes.as_posix()}" }} }}
    """)
    net.blobs["priors"].data[...] = [0, 0, 0.2, 0.5]
    net.blobs["labels"].data[...] = [0, 1, 0, *BOX, 0]
    verdicts = []
    for batch in (2, 3, 2, 2):
        net.blobs["loc"].reshape(batch, 4)
        net.blobs["conf"].reshape(batch, 2)
        net.blobs["conf"].data[:, 1] = np.arange(batch) == 0
        verdicts.append(net.forward()["out"][0, 0, -1, 3])
    assert verdicts == [0, 1, 0, 1]


@pytest.mark.parametrize(("label", "message"), [(0, "background_label_id"), (np.nan, "label nan")])
def test_bad_labels(evaluator, label, message):
    with pytest.raises(DataError, match=message):
        evaluator([[0, label, 1, *BOX]], [[0, 1, 0, *BOX, 0]]).forward()

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes as TorchBoxes
from detectron2.structures import Instances
from helpers import random_boxes
from torchvision.ops import nms

from fsod_aug.augment import fusion, harvesting
from fsod_aug.augment.evidence import weigh
from fsod_aug.augment.outlines import fit_outlines, outline
from fsod_aug.augment.rescoring import unit
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.detector.views import balanced, in_doubt, records_of

WHOLE, PART, APART = [0, 0, 100, 100], [10, 10, 50, 50], [120, 0, 190, 60]


def dataset(boxes, images=1):
    return Dataset(
        [Picture(n, "", f"{n}", 200, 150) for n in range(images)], numbered(["base", "a", "b"]), boxes
    )


@pytest.mark.parametrize("seed", range(5))
def test_suppression_equals_torchvisions(seed):
    rng = np.random.default_rng(seed)
    xyxy, scores = random_boxes(rng, 60), rng.random(60)
    assert fusion.suppress(xyxy, scores, 0.3) == nms(torch.tensor(xyxy), torch.tensor(scores), 0.3).tolist()


def test_a_second_opinion_relabels_a_region_and_a_fragment_is_demoted():
    found = dataset(
        Boxes.of(0, [1, 2, 1, 1, 0], [WHOLE, WHOLE, PART, APART, APART], score=[0.8, 0.1, 0.5, 0.5, 0.2])
    )
    places = fusion.regions(found, np.array([1, 2]), 0.03, np.zeros((1, 2)))
    assert places.boxes.xyxy.tolist() == [WHOLE, PART, APART]
    fused = fusion.fuse(places, np.array([[0.9, 0], [0.9, 0], [0.9, 0]]), np.ones(2))
    assert fused.label.tolist() == [0, 0, 0] and fused.score[1] == pytest.approx(fused.score[2] / 2)
    assert fusion.fuse(places, np.array([[0, 0.9]] * 3), np.ones(2)).label.tolist() == [1, 1, 1]
    untrusted = fusion.fuse(places, np.array([[0, 0.9]] * 3), np.zeros(2))
    assert untrusted.label[untrusted.score.argmax()] == 0


def test_a_telling_scene_also_shows_its_base_and_weak_detections():
    boxes = Boxes.of(0, [1, 0, 2], [WHOLE, APART, PART], score=[0.5, 0.9, 0.02])
    found = dataset(Boxes.join([boxes, boxes.but(image=1)]), 2)
    places = fusion.regions(found, np.array([1, 2]), 0.05, np.array([[0.1, 0.1], [0.1, 0.8]]))
    assert places.boxes.image.tolist() == [0, 1, 1, 1]
    assert places.boxes.xyxy.tolist() == [WHOLE, WHOLE, APART, PART]


def features(rng, labels, informative):
    return unit(informative * np.eye(32)[labels] + rng.normal(0, 0.1, (len(labels), 32)))


@pytest.mark.parametrize(("text", "prototypes"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("shots", [1, 5])
def test_only_evidence_that_tells_the_shots_apart_is_trusted(text, prototypes, shots):
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.repeat(np.arange(4), shots), np.repeat(np.arange(4, 9), 30)])
    clip, dino = features(rng, labels, text), features(rng, labels, prototypes)
    evidence = weigh(np.eye(32)[:9], clip, dino, labels, 4, dino[:0], labels[:0])
    assert evidence.text_trust.mean() == pytest.approx(float(text), abs=0.15)
    assert evidence.prototype_trust.mean() == pytest.approx(
        0.5 if shots == 1 else float(prototypes), abs=0.15
    )
    new = np.arange(4)
    clip, dino = features(rng, new, text), features(rng, new, prototypes)
    assert evidence.belief(dino, clip).argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert np.allclose(evidence.belief(dino), evidence.belief(dino, clip)) == (not evidence.text_trust.any())


@pytest.mark.parametrize("touching", [False, True])
def test_outlines_complete_a_partial_box_unless_objects_touch(touching):
    rng = np.random.default_rng(0)
    mask = np.zeros((10, 10), dtype=int)
    mask[2:8, 2:8] = 1
    grids = [features(rng, mask.ravel(), True).reshape(10, 10, 32) for _ in range(4)]
    quarters = [[x, y, x + 0.2, y + 0.2] for x in (0.2, 0.4, 0.6) for y in (0.2, 0.4, 0.6)]
    own = quarters if touching else [[0.2, 0.2, 0.8, 0.8]]
    outlines = fit_outlines(grids, Boxes.join(Boxes.of(n, 0, own) for n in range(4)), 1)
    half, ground = [0.2, 0.2, 0.5, 0.8], [0.85, 0.85, 1, 1]
    found = Boxes.of(0, 0, [half, half, ground], score=1)
    mended = outlines.mend(found, np.array([0, 1, 0]), *outlines.around(grids[0], found))
    assert mended.xyxy[:2, 2] == pytest.approx([0.5 if touching else 0.74, 0.5], abs=0.02)
    assert mended.score[2] == 1 if touching else mended.score[2] < mended.score[0] / 4


def test_an_outline_adapts_to_a_ground_that_resembles_the_class():
    mask = np.zeros((10, 10), dtype=int)
    mask[3:7, 2:8] = 1
    grid = features(np.random.default_rng(0), mask.ravel(), True).reshape(10, 10, 32)
    lights_up_everywhere = np.append(0.5 * np.eye(32)[1], 0.8)
    box, _ = outline(grid, lights_up_everywhere, np.array([0.2, 0.3, 0.5, 0.7]))
    assert box == pytest.approx([0.2, 0.3, 0.8, 0.7], abs=0.03)


def test_a_class_that_fills_its_budget_keeps_its_other_detections_out_of_the_background():
    notes = [{"belief": value} for value in (0.9, 0.9, 0.9, 0.2)]
    found = Boxes.of(range(4), [0, 0, 1, 1], [WHOLE] * 4, score=[0.5] * 4, notes=notes)
    unasked = Boxes.of([4, 5, 6, 7], [1, 1, 2, 0], [WHOLE] * 4, score=[0.3, 0.01, 0.3, 0.3])
    assert harvesting.overflow(unasked, found, np.array([1, 2]), 0.5, asked=2).image.tolist() == [4]


def test_harvest_skips_labelled_objects_confirms_the_believed_and_doubts_the_rest():
    places = fusion.Regions(Boxes.of(0, 0, [WHOLE, APART]), np.ones((2, 2)))
    known, scenes = dataset(Boxes.of(0, 0, WHOLE), 2), np.array([[0, 0], [0.5, 0.5]])
    assert harvesting.unexplained(places, known, scenes, 9)[0].boxes.xyxy.tolist() == [APART]
    places = fusion.Regions(Boxes.of([0, 1], 0, [APART, APART]), np.array([[0.5, 0.5], [0.1, 0.1]]))
    asked, unasked = harvesting.unexplained(places, known, scenes, 1)
    assert (asked.boxes.image.tolist(), unasked.image.tolist()) == ([1], [0])
    beliefs = [{"belief": value} for value in (0.9, 0.9, 0.3, 0.05, 0.9, 0.9)]
    xyxy, scores = [WHOLE, PART, APART, WHOLE, WHOLE, WHOLE], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]
    found = Boxes.of([0, 0, 0, 1, 2, 3], [0, 0, 0, 0, 1, 0], xyxy, score=scores, notes=beliefs)
    sure, doubtful = harvesting.sort_out(found, np.array([1, 0]), 0.5, per_class=1)
    assert (sure.score.tolist(), doubtful.score.tolist()) == ([0.9], [0.8, 0.7, 0.5, 0.4])


def test_only_likely_images_are_searched_where_clip_knows_the_classes():
    scenes = np.random.default_rng(0).random((1000, 2)) * [1, 0.01]
    chosen = harvesting.worth_a_search(scenes, np.ones(2))
    assert chosen.sum() == 300 and chosen[np.argsort(-scenes, axis=0)[:140]].all()
    assert harvesting.worth_a_search(scenes, np.array([1, 0])).all()


def test_training_ignores_doubt_and_balances_the_classes():
    boxes = Boxes.of([0, 0, 0, 1, 2, 3], [0, 1, 1, 1, 1, 2], [WHOLE, APART, PART, *[WHOLE] * 3])
    boxes = boxes.but(crowd=[0, 1, 1, 0, 0, 0], score=[np.nan, 0.5, *[np.nan] * 4])
    records = records_of(dataset(boxes, 4), ["base", "a", "b"])
    assert (records[0].label.tolist(), records[0].xyxy.tolist()) == ([0, -1], [WHOLE, APART])
    assert [record.picture.id for record in balanced(records, [1, 2])] == [1, 2, 3, 3]
    labels = Instances(
        (150, 200), gt_boxes=TorchBoxes(torch.tensor(records[0].xyxy)), gt_classes=torch.tensor([0, -1])
    )
    assert in_doubt(TorchBoxes(torch.tensor([WHOLE, PART, APART])), labels).tolist() == [False, False, True]

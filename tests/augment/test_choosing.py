import numpy as np
import pytest

from fsod_aug.augment.diversity import preferences
from fsod_aug.augment.masks import common_direction, main_object, object_map
from fsod_aug.augment.rescoring import calibrate, name_scores, unit
from fsod_aug.augment.screening import Selection, passes, rivals
from fsod_aug.config import SELECTORS
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered


def test_the_two_screens():
    candidates = np.array([True, True, False])
    scores = np.array([[0.02, 0.03], [0.3, 0.1], [0.2, 0.2]])
    assert passes("all", scores, candidates).tolist() == [True, False, False]
    assert passes("paper", scores, candidates).tolist() == [True, True, False]
    scores[2, 1] = 0.6
    assert not passes("all", scores, candidates).any()


def test_a_lone_novel_class_gets_rivals_that_are_not_itself():
    names = rivals(["police_car"], ["police_car"])
    assert names[0] == "police_car" and len(names) > 10 and "car" not in names


def test_quotas_fill_in_order_then_with_the_strongest_weaker_then_at_random():
    detections = [(0, 0, 0.9), (1, 0, 0.9), (2, 0, 0.7), (3, 0, 0.9), (4, 1, 0.3), (5, 1, 0.5), (6, 1, 0.55)]
    image, label, score = zip(*detections, strict=True)
    pictures = [Picture(n, "", "", 9, 9) for n in range(10)]
    found = Dataset(pictures, numbered("abc"), Boxes.of(image, label, [[0, 0, 5, 5]] * 7, score=score))
    really_there = [1, 6, 7]
    chosen = Selection([0, 1, 2], 2, 0.6, 1, "all", lambda b: np.isin(b.image, really_there)[:, None] * 0.9)
    chosen.offer(found, 0)
    chosen.top_up(found)
    assert [(b.image, b.label, b.kind[0]) for b in chosen.chosen] == [
        *((0, 0, "f"), (2, 0, "f"), (5, 1, "w"), (4, 1, "w"), (8, 2, "r"), (9, 2, "r"))
    ]
    assert [boxes.image[0] for boxes in chosen.rejected] == [1]


def test_clip_scores_use_the_logit_scale():
    scores = name_scores(np.array([[1.0, 0]]), np.array([[0.30, 0], [0.29, 0]]), 100)
    assert scores[0, 0] == pytest.approx(1 / (1 + np.exp(-1)))


def test_calibration_equals_its_formula():
    rng = np.random.default_rng(0)
    scores, features, prototypes = (
        np.array([0.05, 0.3, 1.0]),
        rng.normal(size=(3, 9)),
        rng.normal(size=(3, 9)),
    )
    slow = [
        0.5 * s + 0.5 * f @ p / np.sqrt((f @ f) * (p @ p)) if s > 0.05 else s
        for s, f, p in zip(scores, features, prototypes, strict=True)
    ]
    assert calibrate(scores, features, prototypes) == pytest.approx(slow)


def picks(selector, features, count, text=None, shots=None):
    text, shots = features[0] if text is None else text, features[:1] if shots is None else shots
    taken = []
    for place in preferences(selector, features, text, shots, count, np.random.default_rng(0)):
        taken.append(next(index for index in place.tolist() if index not in taken))
    return taken


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("count", [1, 4, 6, 20])
def test_selectors_skip_duplicates_and_cope_with_too_few(selector, count):
    features = np.tile(unit(np.random.default_rng(0).normal(size=(6, 16))), (3, 1))
    taken = picks(selector, features, count)
    assert len({index % 6 for index in taken}) == len(taken) == min(count, 6)


@pytest.mark.parametrize("selector", ["spectral", "kmeans"])
def test_clustering_takes_the_picture_nearest_each_centroid(selector):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.03, (4, 4, 32))
    clusters = np.eye(32)[:4, None] + np.concatenate([noise, np.zeros((4, 1, 32)), -noise], axis=1)
    assert sorted(picks(selector, unit(clusters.reshape(36, 32)), 4)) == [4, 13, 22, 31]


def test_ranked_selectors_on_worked_values():
    angles = np.linspace(0, 1.6, 9)
    features = np.column_stack([np.cos(angles), np.sin(angles)])
    assert picks("clip_max", features, 3) == [0, 1, 2]
    assert picks("clip_uniform", features, 3) == [0, 4, 8]
    assert picks("instance_max", features, 3, shots=features[-1:]) == [8, 7, 6]
    assert picks("instance_uniform", features, 3, shots=features[-1:]) == [8, 4, 0]
    assert sorted(picks("syn_max", features, 3)) == [3, 4, 5]


def test_empty_and_whole_picture_masks_are_rejected_and_specks_ignored():
    saliency = np.zeros((40, 40))
    assert main_object(saliency) is None and main_object(saliency + 1) is None
    saliency[5:20, 10:30] = saliency[38, 38] = 0.9
    assert main_object(saliency).sum() == 15 * 20


def test_the_shared_object_is_found_among_differing_backgrounds():
    rng = np.random.default_rng(0)
    thing, inside = rng.normal(size=24), np.zeros((8, 8), dtype=bool)
    inside[2:6, 3:7] = True
    grids = [
        unit(np.where(inside[..., None], thing, rng.normal(size=24)) + rng.normal(0, 0.2, (8, 8, 24)))
        for _ in range(6)
    ]
    direction = common_direction(np.array([grid.mean(axis=(0, 1)) for grid in grids]), grids)
    assert all(np.array_equal(object_map(grid, direction) > 0.5, inside) for grid in grids)

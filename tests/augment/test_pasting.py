import numpy as np
import pytest
from helpers import random_boxes
from PIL import Image

from fsod_aug.augment.compositing import Scene, Style, crop_paste, cutmix, mosaic
from fsod_aug.augment.instances import AUGMENTATIONS, augmented, cut_out
from fsod_aug.augment.placement import candidate_boxes, least_overlap, pairs, scaled_size
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.geometry import mask_to_xyxy


def slow_iou(a, b):
    overlap = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return overlap / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - overlap)


@pytest.mark.parametrize("seed", range(20))
def test_placement_equals_a_brute_force_loop(seed):
    rng = np.random.default_rng(seed)
    size = scaled_size(tuple(rng.integers(1, 900, 2)), (200, 150), rng.uniform(0.2, 0.5), "crop")
    candidates, occupied = candidate_boxes(size, (200, 150), 200, rng), random_boxes(rng, seed)
    totals = [sum(slow_iou(candidate, box) for box in occupied) for candidate in candidates]
    assert totals[least_overlap(candidates, occupied)] == pytest.approx(min(totals), abs=1e-12)
    assert candidates.min() >= 0 and (candidates[:, 2:] <= (200, 150)).all()


def test_pairing_counts():
    rng = np.random.default_rng(0)
    assert [len(pairs(k, 3, "minority", rng)) for k in (1, 3, 10)] == [1, 3, 3]
    instances, backgrounds = zip(*pairs(10, 3, "majority", rng), strict=True)
    assert sorted(instances) == list(range(10)) and set(backgrounds) == {0, 1, 2}


def marked(colour, xyxy=(20, 30, 120, 110), label=0):
    image = Image.new("RGB", (200, 150))
    image.paste(colour, xyxy)
    return Scene(image, Boxes.of(0, label, xyxy))


def extent(scene, channel):
    return mask_to_xyxy(np.asarray(scene.image)[..., channel] > 127)


@pytest.mark.parametrize("seed", range(5))
def test_the_new_label_is_exactly_the_pasted_pixels_and_avoids_what_is_there(seed):
    instance = cut_out(marked("red").image, np.array([20, 30, 120, 110]))
    false_positive = np.array([[120.0, 0, 200, 80]])
    scene = crop_paste(marked("blue"), false_positive, instance, 4, Style(), np.random.default_rng(seed))
    assert scene.boxes.label.tolist() == [0, 4]
    assert scene.boxes.xyxy.tolist() == [extent(scene, 2).tolist(), (box := extent(scene, 0)).tolist()]
    assert 20 <= box[2] - box[0] <= 50 and slow_iou(box, false_positive[0]) == 0


def test_labels_follow_their_pixels_in_mosaic_and_cutmix():
    rng = np.random.default_rng(1)
    scene = mosaic([marked("red", label=1), *[marked("blue")] * 3], rng)
    assert scene.boxes.xyxy[scene.boxes.label == 1][0] == pytest.approx(extent(scene, 0), abs=1)
    mixed = [cutmix(marked("blue"), marked("red", label=1), rng) for _ in range(20)]
    labelled = [scene for scene in mixed if 1 in scene.boxes.label]
    assert 0 < len(labelled) < 20
    assert all(scene.boxes.xyxy[-1].tolist() == extent(scene, 0).tolist() for scene in labelled)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentations_change_the_instance_and_keep_its_box_tight(name):
    rng = np.random.default_rng(0)
    instance = Image.fromarray(rng.integers(0, 200, (20, 30, 3), dtype=np.uint8)).convert("RGBA")
    results = [augmented(instance, name, rng) for _ in range(60)]
    assert sum(result.tobytes() != instance.tobytes() for result in results) > 20
    assert all(result.getbbox() == (0, 0, *result.size) for result in results)

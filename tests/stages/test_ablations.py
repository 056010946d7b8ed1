"""Each ablation's override, and the thing that makes it differ."""

from collections import Counter

import numpy as np
import pytest
from helpers import cli, contents, read, tensors
from PIL import Image

from fsod_aug.augment.instances import AUGMENTATIONS
from fsod_aug.config import SELECTORS
from fsod_aug.data import geometry, images
from fsod_aug.data.coco import read_coco
from fsod_aug.data.toy import NOVEL


def redo(out, *changes, commands=("mine", "select", "paste")):
    for command in commands:
        cli(command, f"out={out}", *changes)
    return read_coco(out / "selected.json"), read_coco(out / "pasted.json")


def novel_boxes(pasted):
    return pasted.boxes[pasted.is_of(NOVEL)]


def homes(dataset, key=None):
    return {p.note(key) if key else p.file_name: p.note("class") for p in dataset.images}


def test_ft_trains_again_without_composites(keys, finished, run_copy):
    cli("run", *keys, "recipe=ft", f"out={run_copy}")
    name = "roi_heads.box_predictor.cls_score.weight"
    paths = (
        run_copy / "model_finetune.pth",
        run_copy / "model_augmented.pth",
        finished / "model_augmented.pth",
    )
    assert len({tensors(path)[name].numpy().tobytes() for path in paths}) == 3


def test_without_fp(run_copy):
    selected, pasted = redo(run_copy, "select.backgrounds=random", "screen=none")
    assert not len(selected.boxes) and len(pasted.images) == 6


def test_without_same_category(run_copy):
    selected, pasted = redo(run_copy)
    assert homes(pasted, "background") == homes(selected)
    selected, pasted = redo(run_copy, "paste.same_category=false", "seed=1")
    assert homes(pasted, "background") != homes(selected) and set(homes(pasted, "background")) == set(
        homes(selected)
    )


def test_without_removal_and_the_papers_screen(run_copy):
    assert redo(run_copy, "select.per_class=15")[0].info["rejected"]
    selected, _ = redo(run_copy, "screen=none", "select.per_class=15")
    assert not selected.info["rejected"] and not any(selected.boxes.notes)
    selected, _ = redo(run_copy, "screen=paper")  # of two novel names, one always has more than half
    assert not len(selected.boxes)


@pytest.mark.parametrize(
    ("n", "pairing", "each"), [(1, "minority", 1), (5, "minority", 3), (1, "majority", 3), (5, "majority", 5)]
)
def test_cnpb_n_and_pairing(run_copy, n, pairing, each):
    selected, pasted = redo(run_copy, f"select.per_class={n}", f"paste.pairing={pairing}", "screen=none")
    assert Counter(homes(selected).values()) == dict.fromkeys(NOVEL, n)
    assert Counter(picture.note("class") for picture in pasted.images) == dict.fromkeys(NOVEL, each)
    assert len({picture.path for picture in pasted.images}) == 2 * each


def test_addition_with_and_without_selection(run_copy, toy):
    _, pasted = redo(run_copy, "paste.mode=addition")
    assert len(pasted.images) == 6 and not len(novel_boxes(pasted))
    assert all(picture.path.parent == toy / "images" for picture in pasted.images)
    _, pasted = redo(run_copy, "paste.mode=addition", "select.per_class=null", "screen=none")
    assert len(pasted.images) == len(read_coco(run_copy / "mined.json").labelled().images) > 6


def test_mosaic_cp_and_cbpn(run_copy):
    _, pasted = redo(run_copy, "paste.mode=mosaic")
    assert min(len(pasted.boxes_of(index)) for index in range(6)) >= 4 and len(novel_boxes(pasted)) >= 6
    _, pasted = redo(run_copy, "paste.mode=cutmix")
    assert len(novel_boxes(pasted)) < 6 == len(pasted.images)  # a blind rectangle often misses the object
    _, pasted = redo(run_copy, "paste.mode=cbpn", "paste.ratio=[1,1]")
    shots = {picture.stem: picture for picture in read_coco(run_copy / "shots.json").images}
    assert all(picture.stem in shots for picture in pasted.images) and not any(pasted.boxes.notes)
    assert (
        max(np.abs(np.asarray(images.load(p), int) - images.load(shots[p.stem])).max() for p in pasted.images)
        > 60
    )


def test_score_intervals(finished, run_copy):
    low, high = np.quantile(read_coco(finished / "mined.json").boxes.score, [0.3, 0.6])
    selected, _ = redo(run_copy, f"mine.threshold={low}", f"mine.ceiling={high}", "screen=none")
    for scores in (read_coco(run_copy / "mined.json").boxes.score, selected.boxes.score):
        assert low < scores.min() and scores.max() <= high


@pytest.mark.parametrize("augment", AUGMENTATIONS)
def test_instance_augmentations(finished, run_copy, augment):
    _, pasted = redo(run_copy, f"paste.augment={augment}", commands=["paste"])
    assert any(
        contents(finished)[picture.file_name] != picture.path.read_bytes() for picture in pasted.images
    )
    assert len(novel_boxes(pasted)) == 6


def test_candidates_and_resize_ratio(run_copy):
    def overlap(pasted):
        own = map(pasted.boxes_of, range(6))
        return sum(geometry.iou(boxes.xyxy[:-1], boxes.xyxy[-1]).sum() for boxes in own)

    one, many = (redo(run_copy, f"paste.candidates={n}", "paste.ratio=[1,1]")[1] for n in (1, 1000))
    assert overlap(many) < overlap(one)
    half = redo(run_copy, "paste.ratio=[0.5,0.5]")[1]
    assert novel_boxes(half).area == pytest.approx(novel_boxes(many).area / 4, rel=0.1)
    assert (
        novel_boxes(redo(run_copy, "paste.ratio=[1,1]", "paste.ratio_of=background")[1]).area.min() > 96 * 70
    )


@pytest.fixture
def synthetic(keys, toy, stand_ins, tmp_path):
    """Runs the synthetic data stages, with a disc as each picture's mask."""
    disc = np.hypot(*np.mgrid[-96:96, -96:96]) < 60
    for picture in (toy / "pictures").glob("*/*.jpg"):
        for folder, mask in (("saliency", disc), ("segmentation", disc[::2, ::2] & (np.arange(96) < 48))):
            (tmp_path / folder / picture.parent.name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(tmp_path / folder / picture.parent.name / f"{picture.stem}.png")
    own = [
        f"synthetic.images={toy}/pictures",
        f"synthetic.saliency={tmp_path}/saliency",
        "synthetic.per_class=3",
    ]
    own += ["recipe=synthetic", f"synthetic.segmentation={tmp_path}/segmentation"]

    def run(*changes, commands=("split", "generate", "select", "paste")):
        return redo(tmp_path / "run", *keys, *own, *changes, commands=commands)

    return run


def test_add_crop_and_g(synthetic):
    selected, pasted = synthetic("synthetic.saliency=none", "synthetic.per_class=5")
    assert selected.boxes.xyxy.tolist() == [[0, 0, 192, 192]] * 10 and len(novel_boxes(pasted)) == 10
    assert synthetic()[0].boxes.xyxy.tolist() == [[37, 37, 156, 156]] * 6
    assert len(synthetic("synthetic.per_class=50")[0].images) == 16


def test_selectors_pick_differently(synthetic):
    picks = [tuple(homes(synthetic(f"synthetic.selector={name}")[0])) for name in SELECTORS]
    picks.append(tuple(homes(synthetic("synthetic.selector=random", "synthetic.draw=1")[0])))
    assert len(set(picks)) == 9 and {len(pick) for pick in picks} == {6}


def test_a_rejected_picture_gives_way_to_the_next(synthetic, tmp_path):
    first = list(homes(synthetic()[0]))
    for name, colour in zip(first[:2], (0, 1), strict=True):
        Image.new("1", (9, 9), colour).save((tmp_path / "saliency" / name).with_suffix(".png"))
    second = list(homes(synthetic()[0]))
    assert len(set(second)) == 6 and not set(first[:2]) & set(second)


def test_pasting_by_box_and_by_mask(synthetic, toy):
    def pasted_share(cutout):
        _, pasted = synthetic(f"synthetic.cutout={cutout}", "synthetic.ratio=[0.5,0.5]")
        box, picture = pasted.boxes_of(0).xyxy[-1].astype(int), pasted.images[0]
        after, before = (
            np.asarray(Image.open(p).crop(box), int) for p in (picture.path, toy / picture.note("background"))
        )
        return (np.abs(after - before).max(axis=2) > 4)[:5, :5].mean(), (box[2] - box[0]) / (box[3] - box[1])

    assert pasted_share("box")[0] > 0.9 and pasted_share("saliency")[0] < 0.3
    assert pasted_share("segmentation")[1] == pytest.approx(0.5, abs=0.05)


def test_real_instances_pasted_and_whole(synthetic, toy):
    truth = read_coco(toy / "train.json")
    selected, pasted = synthetic("synthetic.real=true", "data.shots=1")
    assert all(xyxy in truth.boxes.xyxy.tolist() for xyxy in selected.boxes.xyxy.tolist())
    assert all(picture.path.parent.name == "pasted" for picture in pasted.images)
    _, whole = synthetic("synthetic.real=true", "data.shots=1", "synthetic.cutout=whole")
    assert [picture.path for picture in whole.images] == [picture.path for picture in selected.images]


def test_the_synthetic_recipe_trains_once_and_combines_with_crop_paste(synthetic, tmp_path):
    synthetic(commands=["run"])
    assert [path.name for path in (tmp_path / "run").glob("*.pth")] == ["model_augmented.pth"]
    assert read(tmp_path / "run/metrics.json")["setting"]["rescore"] == "filter"
    selected, pasted = synthetic("recipe=combined", commands=["run"])
    assert (
        len(pasted.images) == 12
        and sum(picture.note("kind") == "instance" for picture in selected.images) == 6
    )


def test_the_filters_threshold_and_names(finished, run_copy):
    def kept(*changes):
        cli("eval", f"out={run_copy}", "rescore=filter", *changes)
        return Counter(row["category_name"] in NOVEL for row in read(run_copy / "detections.json"))

    everything = Counter(row["category_name"] in NOVEL for row in read(finished / "detections.json"))
    assert kept("filter.threshold=0") == everything
    strict, default, novel_names = kept("filter.threshold=0.9"), kept(), kept("filter.names=novel")
    assert strict[True] < default[True] < novel_names[True] and strict[False] == everything[False]

import numpy as np
import pytest
from helpers import random_dataset, rows

from fsod_aug.compose import compose
from fsod_aug.data.classes import COCO, VOC, head_order
from fsod_aug.data.coco import write_coco
from fsod_aug.data.errors import UserError
from fsod_aug.data.formats import read_dataset
from fsod_aug.data.shots import base_set, canonical, choose_shots


def shots_of(dataset, k, seed=0, folder=None, novel=("cow",)):
    dataset = canonical(dataset)
    return dataset.where(choose_shots(dataset, novel, k, seed, folder)[0])


@pytest.mark.parametrize("k", [1, 2, 7, 20])
def test_exactly_k_boxes_whatever_the_order(k):
    rng = np.random.default_rng(k)
    dataset = random_dataset(rng)
    shuffled = (
        dataset.take(rng.permutation(12)).where(rng.permutation(60)).with_categories(dataset.categories[::-1])
    )
    shots = shots_of(dataset, k)
    assert set(shots.counts().values()) == {k} and len(set(rows(shots))) == 3 * k
    assert rows(shots_of(shuffled, k)) == rows(shots)
    assert (rows(shots_of(dataset, k, seed=1)) == rows(shots)) == (k == 20)


def test_a_short_base_class_gives_what_it_has_and_a_short_novel_class_is_an_error():
    dataset = random_dataset(np.random.default_rng(0))
    dataset = dataset.with_boxes(dataset.boxes.but(crowd=(dataset.boxes.label == 0) & (np.arange(60) > 3)))
    assert shots_of(dataset, 5).counts() == {"ant": 2, "bee": 5, "cow": 5}
    assert shots_of(dataset, None).counts() == {"ant": 2, "bee": 20, "cow": 20}
    with pytest.raises(UserError, match="'ant' has 2 usable boxes, fewer than 5"):
        shots_of(dataset, 5, novel=["ant"])


def test_the_base_set_has_no_novel_box_and_no_image_without_a_base_box():
    dataset = random_dataset(np.random.default_rng(0), pictures=40)
    base = base_set(dataset, ["cow"])
    assert rows(base) == [row for row in rows(dataset) if row[1] != "cow"]
    assert {picture.stem for picture in base.images} == {row[0] for row in rows(base)}


@pytest.mark.parametrize(("folder", "seed"), [("", 0), ("seed0", 0), ("seed3", 3)])
def test_cocosplit_in_both_layouts(tmp_path, folder, seed):
    dataset = random_dataset(np.random.default_rng(0))
    listed = shots_of(dataset, 2, seed=9)
    for name in dataset.names:
        write_coco(
            tmp_path / folder / f"full_box_2shot_{name}_trainval.json", listed.where(listed.is_of([name]))
        )
    assert rows(shots_of(dataset, 2, seed, tmp_path)) == rows(listed)
    with pytest.raises(UserError, match="has neither box_3shot_ant_train.txt"):
        shots_of(dataset, 3, seed, tmp_path)


def test_the_published_lists_load_with_their_surplus_and_shortfalls(shared):
    root = shared / "published-vocsplit"
    dataset = canonical(read_dataset([root / "VOC2007/Annotations", root / "VOC2012/Annotations"]))
    surplus = 0
    for k in (1, 2, 3, 5, 10):
        chosen, offered = choose_shots(dataset, ["bird"], k, 0, root / "vocsplit")
        assert dataset.where(chosen).counts() == {name: min(k, offered[name]) for name in VOC}
        for stem, name, *_ in rows(dataset.where(chosen)):
            assert stem in (root / f"vocsplit/box_{k}shot_{name}_train.txt").read_text()
        surplus += sum(count > k for count in offered.values())
    assert surplus


def test_head_orders_are_the_published_ones(shared):
    novel = compose(["benchmark=coco"]).data.novel
    head = head_order([name for name in COCO if name not in novel], novel, "coco")
    assert [head.index(name) for name in novel] == [*range(7), 8, *range(14, 20), 39, 56, 57, 58, 60, 62]
    assert read_dataset([shared / "coco80"]).names == COCO
    novel = compose(["benchmark=voc3"]).data.novel
    assert head_order([n for n in VOC if n not in novel], novel, "voc3")[14:] == ["tvmonitor", *novel]

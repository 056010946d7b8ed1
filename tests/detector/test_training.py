import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.data import build_detection_train_loader
from detectron2.data.datasets import load_coco_json
from detectron2.engine import SimpleTrainer
from detectron2.utils.events import EventStorage
from helpers import FP32
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsod_aug.commands import open_job
from fsod_aug.data.errors import UserError
from fsod_aug.data.formats import read_dataset
from fsod_aug.data.toy import BASE, NOVEL
from fsod_aug.detector.checkpoint import Checkpoint
from fsod_aug.detector.config import read_config
from fsod_aug.detector.extras import KeepRows
from fsod_aug.detector.mapper import CropPasteMapper
from fsod_aug.detector.methods import Trainer
from fsod_aug.detector.model import FewShotRCNN, Parts
from fsod_aug.detector.schedule import Schedule
from fsod_aug.detector.training import Training
from fsod_aug.detector.views import Stream, records_of, render
from fsod_aug.runtime.draws import Draws
from fsod_aug.stages import detectors
from fsod_aug.stages.schedules import schedule_for

CLASSES = BASE + NOVEL
PARTS = {
    "tfa": Parts(cosine=True),
    "fsce": Parts(True, True),
    "defrcn": Parts(affine=True),
    "mfdc": Parts(affine=True, twin=True),
}
EVERYTHING = ["resnet", "fpn", "rpn", "head", "predictor"]


def published(method, benchmark="voc1", shots=3, *more, stage="finetune"):
    job = open_job(
        "run", [f"method={method}", f"benchmark={benchmark}", f"data.shots={shots}", "out=none", *more]
    )
    return schedule_for(job, stage)


@pytest.fixture(scope="module")
def records(toy):
    return records_of(read_dataset([toy / "test.json"]), CLASSES)


def grown(tiny, architecture, parts):
    config, weights, _ = tiny[architecture]
    return Trainer(FP32, 0).grown(Checkpoint.read(weights, config).named(BASE), CLASSES, parts)


def changed(model, schedule, records, **options):
    before = copy.deepcopy(model.state_dict())
    Trainer(FP32, 0).fit(
        "test", model, replace(schedule, batch=2, warmup=0), 2, records, novel=NOVEL, **options
    )
    names = (name for name, value in model.state_dict().items() if not torch.equal(value, before[name]))
    return {name.replace("bottom_up.", "") for name in names}


RPN, PREDICTOR, HEAD = "proposal_generator", "roi_heads.box_predictor", "roi_heads.box_head"
DEFRCN = ["backbone.res4", "affine_rpn", "affine_rcnn", RPN, PREDICTOR]


@pytest.mark.parametrize(
    ("method", "shots", "architecture", "trained"),
    [
        ("tfa", 3, "fpn", [PREDICTOR]),
        ("tfa", 3, "c4", [PREDICTOR]),
        ("fsce", 1, "fpn", [f"{HEAD}.fc2", PREDICTOR]),
        ("fsce", 3, "fpn", ["backbone.fpn_", RPN, HEAD, PREDICTOR, "roi_heads.encoder"]),
        ("fsce", 3, "c4", [RPN, "roi_heads.res5", PREDICTOR, "roi_heads.encoder"]),
        ("defrcn", 3, "c4", DEFRCN),
        ("defrcn", 3, "fpn", DEFRCN),
        ("mfdc", 3, "c4", [*DEFRCN, "roi_heads.fc_s", "roi_heads.fc_l"]),
        ("mfdc", 3, "fpn", [*DEFRCN, "roi_heads.fc_s", "roi_heads.fc_l"]),
    ],
)
def test_each_method_trains_what_it_should_and_nothing_else(
    tiny, records, method, shots, architecture, trained
):
    names = changed(grown(tiny, architecture, PARTS[method]), published(method, shots=shots), records)
    assert all(name.startswith(tuple(trained)) and ".norm." not in name for name in names)
    assert all(any(name.startswith(prefix) for name in names) for prefix in trained)


@pytest.mark.parametrize("method", PARTS)
def test_the_papers_architectures_at_full_depth(records, method):
    job = open_job("run", [f"method={method}", "benchmark=voc1", "out=none"])
    cfg = read_config(detectors.config_path(job))
    cfg.INPUT.MIN_SIZE_TRAIN = [96]
    model = FewShotRCNN.build(cfg, CLASSES + list("abcdefghijklmn"), PARTS[method])
    state, width = model.state_dict(), 1024 if method in ("tfa", "fsce") else 2048
    expected = {f"{PREDICTOR}.cls_score.weight": [21, width], f"{PREDICTOR}.bbox_pred.weight": [80, width]}
    if width == 1024:
        expected |= {
            "backbone.bottom_up.res4.22.conv3.weight": [1024, 256, 1, 1],
            f"{HEAD}.fc1.weight": [1024, 12544],
        }
    else:
        expected |= {
            "backbone.res4.22.conv3.weight": [1024, 256, 1, 1],
            "roi_heads.res5.2.conv3.weight": [2048, 512, 1, 1],
        }
        expected |= {f"affine_{b}.{t}": [1, 1024, 1, 1] for b in ("rpn", "rcnn") for t in ("weight", "bias")}
        assert model.roi_heads.pooler.output_size == (7, 7)
    if method == "fsce":
        expected |= {
            "roi_heads.encoder.head.0.weight": [1024, 1024],
            "roi_heads.encoder.head.2.weight": [128, 1024],
        }
    if method == "mfdc":
        expected |= {"roi_heads.fc_s.weight": [2048, 2048], "roi_heads.fc_l.bias": [2048]}
    assert {name: list(state[name].shape) for name in expected} == expected
    assert (f"{PREDICTOR}.cls_score.bias" in state) == (width == 2048)
    for name, value in state.items():  # random weights need damping to stay finite through 101 layers
        if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight")):
            value.fill_(0.05)
    schedule = replace(published(method), rois=8, proposals=20, distill_from=0 if method == "mfdc" else -1)
    assert f"{PREDICTOR}.bbox_pred.weight" in changed(model, schedule, records)


def test_published_schedules():
    def facts(*arguments, **options):
        schedule = published(*arguments, **options)
        return schedule.lr, schedule.batch, schedule.decay_at, schedule.steps, schedule.warmup

    assert facts("tfa", "voc1", 3) == (0.001, 16, [11000], 12000, 10)
    assert facts("tfa", "voc2", 1) == (0.005, 16, [3500], 4000, 0)
    assert facts("tfa", "voc2", 3, "seed=4") == (0.001, 16, [10500], 12000, 0)
    assert facts("tfa", "coco", 30, stage="novel") == (0.01, 16, [], 6000, 0)
    assert facts("fsce", "voc3", 5) == (0.001, 16, [8000, 10000], 12000, 200)
    assert facts("fsce", "coco", 10, stage="base") == (0.02, 16, [70000, 80000], 90000, 1000)
    assert facts("defrcn", "coco", 5, "method.protocol=novel_only") == (0.01, 16, [2000], 2500, 0)
    assert facts("mfdc", "coco", 10) == (0.005, 8, [4800], 5600, 0)
    assert facts("mfdc", "voc2", stage="base") == (0.01, 8, [20000, 26600], 30000, 100)
    schedule = published("fsce")
    assert [schedule.lr_factor(step, 8000) for step in (0, 200, 4000, 6000)] == [0.001, 1, 0.5, 0.25]
    with pytest.raises(UserError, match=r"\[10, 30\] shots on coco, not 1"):
        published("fsce", "coco", 1)


def training(model, schedule, records, steps=1, **options):
    stream = Stream(records, model.cfg, 0, "test", crop=schedule.crop, recurs=True)
    return Training(model, [stream], schedule, steps, [], FP32, 0, **options)


def test_accumulated_groups_take_the_step_of_stock_detectron2_on_several_gpus(tiny, records):
    model = grown(tiny, "fpn", Parts())
    stock = type(tiny["fpn"][2])(model.cfg).train()
    stock.load_state_dict(model.state_dict())
    ours = training(model, Schedule(batch=3, group=1, optimizer="sgd", lr=0.1, trainable=EVERYTHING), records)
    for slot in range(3):
        image, targets = render(ours.streams[0][slot], 1333)
        pixels = torch.from_numpy(np.array(image)).flip(2).permute(2, 0, 1)
        with EventStorage(), Draws(0, "step", 0, slot):
            (sum(stock([{"image": pixels, "instances": targets}]).values()) / 3).backward()
    torch.optim.SGD(
        [p for p in stock.parameters() if p.requires_grad], 0.1, momentum=0.9, weight_decay=1e-4
    ).step()
    ours.run()
    torch.testing.assert_close(model.state_dict(), stock.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("trainable", [["predictor"], ["fpn", "rpn", "predictor"]])
def test_the_cache_changes_nothing_and_keeps_to_its_budget(tiny, records, trainable):
    runs = [
        training(grown(tiny, "fpn", Parts()), Schedule(trainable=trainable), records[:2], 12, cache_bytes=n)
        for n in (0, 1e9)
    ]
    for run in runs:
        run.run()
    assert [bool(run.split.cache) for run in runs] == [False, True]
    torch.testing.assert_close(*(run.model.state_dict() for run in runs), atol=0, rtol=0)


def test_groups_side_by_side_end_where_groups_in_turn_do(tiny, records):
    schedule = Schedule(batch=3, group=1, trainable=["fpn", "rpn", "twin", "predictor"], dropout=0.5)
    states, cores = [], torch.get_num_threads()
    for threads in (1, 3):  # either way, a group has one thread
        torch.set_num_threads(threads)
        try:
            model = grown(tiny, "fpn", PARTS["mfdc"])
            Trainer(FP32, 0).fit("t", model, replace(schedule, distill_from=1), 4, records, novel=NOVEL)
        finally:
            torch.set_num_threads(cores)
        states.append(model.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_an_interrupted_training_ends_where_an_unbroken_one_does(tiny, records, tmp_path, monkeypatch):
    schedule = Schedule(
        trainable=["rpn", "twin", "predictor"], dropout=0.5, distill_from=1, distill_distribution=True
    )
    trainer = Trainer(FP32, 0, tmp_path, tmp_path / "curves", save_seconds=0)

    def fit(trainer):
        return trainer.fit(
            "t", grown(tiny, "fpn", PARTS["mfdc"]), schedule, 6, records[:3], records[3:], NOVEL
        ).state_dict()

    take_step, taken = Training._take_step, []

    def dying(self, items):
        taken.append(self.step)
        if len(taken) == 4:
            raise KeyboardInterrupt
        return take_step(self, items)

    unbroken = fit(Trainer(FP32, 0))
    monkeypatch.setattr(Training, "_take_step", dying)
    with pytest.raises(KeyboardInterrupt):
        fit(trainer)
    torch.testing.assert_close(fit(trainer), unbroken, atol=0, rtol=0)
    assert taken == [0, 1, 2, 3, 3, 4, 5]
    logged = EventAccumulator(str(tmp_path / "curves/t")).Reload().Tags()["scalars"]
    assert {"lr", "loss_cls", "loss_recognition", "loss_localisation"} <= set(logged)


def test_a_loss_that_is_not_finite_stops_training(tiny, records):
    schedule = Schedule(optimizer="sgd", lr=1e12, trainable=EVERYTHING)
    with pytest.raises(UserError, match=r"step \d: the loss is not finite"):
        training(grown(tiny, "fpn", Parts()), schedule, records, 9).run()


def test_guarded_classes_keep_their_rows(tiny, records):
    model = grown(tiny, "fpn", Parts())
    before = model.roi_heads.box_predictor.cls_score.weight.clone()
    changed(model, Schedule(), records, extras=[KeepRows(model, BASE)])
    moved = (model.roi_heads.box_predictor.cls_score.weight != before).any(dim=1)
    assert moved.tolist() == [False] * 4 + [True, True, False]


def test_views_keep_boxes_on_their_objects(tiny, records):
    stream = Stream(records, grown(tiny, "fpn", Parts()).cfg, 0, "test", crop=True, recurs=False)
    assert {stream[n].flip for n in range(16)} == {True, False}
    for view in (stream[n] for n in range(16)):
        image, targets = render(view._replace(short_side=192), 1333)
        whole, truth = render(view._replace(short_side=192, flip=False, window=None), 1333)
        own, plain = (
            image.crop(targets.gt_boxes.tensor[0].tolist()),
            whole.crop(truth.gt_boxes.tensor[0].tolist()),
        )
        assert np.asarray(own).mean(axis=(0, 1)) == pytest.approx(np.asarray(plain).mean(axis=(0, 1)), abs=12)


def test_the_mapper_pastes_inside_a_stock_trainer(finished, toy, tiny):
    classes = sorted(CLASSES)
    dataset = load_coco_json(str(finished / "base.json"), str(toy), "toy_base")
    cfg = read_config(tiny["fpn"][0])
    cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.DATALOADER.NUM_WORKERS, cfg.SOLVER.IMS_PER_BATCH = 6, 0, 2
    mapper = CropPasteMapper(cfg, finished, classes, probability=0)
    added = {
        r["file_name"]: mapper(r)["instances"].gt_classes[len(r["annotations"]) :].tolist() for r in dataset
    }
    selected = read_dataset([finished / "selected.json"])
    assert {name: labels for name, labels in added.items() if labels} == {
        str(picture.path): [classes.index(picture.note("class"))] for picture in selected.images
    }
    model = type(tiny["fpn"][2])(cfg)
    model.backbone.load_state_dict(tiny["fpn"][2].backbone.state_dict())
    loader = build_detection_train_loader(
        dataset, mapper=CropPasteMapper(cfg, finished, classes, 1), total_batch_size=2
    )
    trainer = SimpleTrainer(model, loader, torch.optim.SGD(model.parameters(), 0.001))
    trainer.train(0, 2)
    assert np.isfinite(trainer.storage.history("total_loss").latest())

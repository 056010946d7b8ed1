"""Inference, training steps, CLIP and PCB."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import stock
import timm
import torch
import torchvision
from detectron2.modeling import build_model
from harness import NOVEL, Bench, Case, Timing, timed
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity
from torch.utils.flop_counter import FlopCounterMode

from fsod_aug import api
from fsod_aug.augment.rescoring import calibrate
from fsod_aug.commands import open_job
from fsod_aug.data import images
from fsod_aug.data.classes import VOC
from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.detector.checkpoint import Checkpoint
from fsod_aug.detector.config import read_config
from fsod_aug.detector.inference import Detector
from fsod_aug.detector.methods import Trainer
from fsod_aug.detector.model import Parts
from fsod_aug.detector.schedule import Schedule
from fsod_aug.detector.views import records_of
from fsod_aug.metrics.scores import score
from fsod_aug.models.clip import load_clip
from fsod_aug.models.pcb import RegionClassifier
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.threads import infer
from fsod_aug.stages.detectors import CONFIGS
from fsod_aug.stages.schedules import schedule_for

BASE = [name for name in VOC if name not in NOVEL]
IMAGES = {"352": 600, "800": 200, "r101_c4": 6, "r101_fpn": 8}


def _detector(bench: Bench, kind: str) -> dict[str, Path]:
    if kind.startswith("r101"):
        return {"config": CONFIGS / f"detectors/{kind}_voc.yaml", "weights": bench.scratch / f"{kind}.pth"}
    sizes = "INPUT: {MIN_SIZE_TEST: 800, MAX_SIZE_TEST: 1333}" * (kind == "800")
    (path := bench.scratch / f"{kind}.yaml").write_text(f"_BASE_: {bench.detector['config']}\n{sizes}")
    return bench.detector | {"config": path}


def _random_weights(kind: str, bench: Bench) -> Timing:
    detector = _detector(bench, kind)
    cfg = read_config(detector["config"])
    cfg.MODEL.DEVICE = "cpu"
    torch.manual_seed(0)
    state = build_model(cfg).state_dict()
    for name in (name for name in state if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight"))):
        state[name].fill_(0.05)  # keeps 101 random layers finite
    torch.save({"model": state}, detector["weights"])
    return Timing(0)


def _sample(bench: Bench, kind: str) -> Dataset:
    test = bench.dataset("test")
    return test.take(range(len(test.images))[: IMAGES[kind] * (1 if bench.torch_device == "cpu" else 6)])


def _accuracy(kind: str, test: Dataset, found: list[tuple]) -> str:
    if kind.startswith("r101"):
        return ""
    labels = test.labels(BASE)
    boxes = Boxes.join(Boxes.of(i, labels[own], xyxy, score=s) for i, (own, xyxy, s) in enumerate(found))
    return f"bAP50 {score(test, boxes, 'voc07', NOVEL)['bAP50']:.1f} on {len(test.images)} images"


def _stock_inference(kind: str, bench: Bench) -> Timing:
    test = _sample(bench, kind)
    seconds, found = stock.detect(bench, _detector(bench, kind), [picture.path for picture in test.images])
    rows = [
        (each.pred_classes.numpy(), each.pred_boxes.tensor.numpy(), each.scores.numpy()) for each in found
    ]
    return Timing(seconds, _accuracy(kind, test, rows))


def _our_inference(kind: str, bench: Bench, precision: str = "auto") -> Timing:
    test = _sample(bench, kind)
    keys = {"detector": _detector(bench, kind), "device": bench.device, "precision": precision}
    predictor = api.Predictor(bench.scratch / "bare", keys)
    paths = [picture.path for picture in test.images]
    found: list[api.Detections] = [predictor(paths[0])]
    seconds = timed(lambda: found.extend(predictor.batch(paths)))
    rows = [(np.array(each.names, dtype=int), each.xyxy, each.scores) for each in found[1:]]
    return Timing(seconds / len(paths), _accuracy(kind, test, rows))


def _our_single_images(bench: Bench) -> Timing:
    predictor = api.Predictor(bench.scratch / "bare", detector=bench.detector, device=bench.device)
    paths = [picture.path for picture in _sample(bench, "352").images]
    predictor(paths[0])
    return Timing(timed(lambda: [predictor(path) for path in paths]) / len(paths))


def _schedule(method: str) -> Schedule:
    job = open_job("run", [f"method={'tfa' if method == 'base' else method}", "recipe=baseline", "out=none"])
    schedule = schedule_for(job, "base" if method == "base" else "finetune")
    return replace(schedule, distill_from=min(schedule.distill_from, 0))


def _training_images(bench: Bench) -> Dataset:
    return bench.dataset("trainval").take(range(60))


def _stock_step(method: str, bench: Bench) -> Timing:
    schedule = _schedule(method)
    return Timing(stock.train_step(bench, _training_images(bench), schedule.trainable, schedule.batch, 15))


def _our_step(method: str, bench: Bench) -> Timing:
    """Without the feature cache, which saves more the longer a training goes."""
    affine = method in ("defrcn", "mfdc")
    parts = Parts(method == "fsce", method == "fsce", affine, method == "mfdc")
    trainer = Trainer(Compute.choose(bench.device), 0, cache_bytes=0)
    base = Checkpoint.read(bench.detector["weights"], bench.detector["config"]).named(BASE)
    model, records = (
        trainer.grown(base, BASE + NOVEL, parts),
        records_of(_training_images(bench), BASE + NOVEL),
    )
    fit = partial(trainer.fit, method, model, _schedule(method), few=records, novel=NOVEL)
    fit(steps=15)  # once over the images, as the baseline also has been
    return Timing(timed(lambda: fit(steps=60)) / 60)


def labelled_boxes(bench: Bench, count: int) -> Dataset:
    test = bench.dataset("test")
    return test.where(np.arange(count)).labelled()


def _stock_clip(bench: Bench) -> Timing:
    return Timing(stock.clip_crop(bench, labelled_boxes(bench, 60)))


def _our_clip(bench: Bench) -> Timing:
    clip, found = (
        load_clip("ViT-B-32-quickgelu", "openai", Compute.choose(bench.device)),
        labelled_boxes(bench, 400),
    )
    clip.encode_boxes(found.images, found.boxes[:2])
    return Timing(timed(lambda: clip.encode_boxes(found.images, found.boxes)) / 400)


def _pcb_boxes(bench: Bench) -> Dataset:
    found = labelled_boxes(bench, 300)
    return found.with_boxes(Boxes.join([found.boxes] * 3))


@torch.no_grad()
def _stock_pcb(bench: Bench) -> Timing:
    network = timm.create_model("resnet50.tv_in1k", pretrained=True).eval().to(bench.torch_device)
    found, prototype = _pcb_boxes(bench), np.ones((1, 1000))

    def work() -> None:
        for index, picture in enumerate(found.images):
            pixels = torchvision.transforms.functional.to_tensor(Image.open(picture.path)).to(
                bench.torch_device
            )
            maps, boxes = (
                network.forward_features(pixels[None]),
                torch.tensor(found.boxes_of(index).xyxy).to(pixels),
            )
            for row in network.fc(torchvision.ops.roi_align(maps, [boxes], 1, 1 / 32, 0, True).flatten(1)):
                cosine_similarity(row.cpu().numpy()[None], prototype)

    return Timing(
        timed(work) / len(found.images), f"an image, with {len(found.boxes) / len(found.images):.0f} boxes"
    )


def _our_pcb(bench: Bench) -> Timing:
    network, found = (
        RegionClassifier("resnet50.tv_in1k", None, Compute.choose(bench.device)),
        _pcb_boxes(bench),
    )
    scores = np.ones(len(found.boxes))
    network.encode_boxes(found.images, found.boxes[:2])
    seconds = timed(
        lambda: calibrate(scores, network.encode_boxes(found.images, found.boxes), np.ones((1, 1000)))
    )
    return Timing(seconds / len(found.images))


def _distance_from_the_limit(bench: Bench) -> Timing:
    """Arithmetic a second in two networks, against a large matrix product's."""
    compute = Compute.choose(bench.device)
    side = 1536 if compute.device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=compute.device, dtype=compute.dtype)
    model = Detector(
        Checkpoint.read(bench.detector["weights"], bench.detector["config"]).model(), compute
    ).model
    batch = model.batch([images.load(bench.dataset("test").images[0]).resize((480, 352))] * 4, compute)
    clip = load_clip("ViT-B-32-quickgelu", "openai", compute).network.visual
    crops = torch.randn(16, 3, 224, 224, device=compute.device, dtype=compute.dtype)
    rates = {}
    for name, (network, inputs) in {
        "limit": (partial(torch.nn.functional.linear, matrix), matrix),
        "backbone": (model.backbone, batch),
        "CLIP": (clip, crops),
    }.items():
        with FlopCounterMode(display=False) as counter:
            network(inputs.clone().requires_grad_())  # takes the plain operators, which the counter knows
        seconds = min(timed(partial(list, infer(network, [inputs] * 8))) for _ in range(2))
        rates[name] = 8 * counter.get_total_flops() / seconds / 1e9
    limit = rates.pop("limit")
    shares = ", ".join(f"{name} {100 * rate / limit:.0f}%" for name, rate in rates.items())
    return Timing(2 * side**3 / limit / 1e9, f"{limit:.0f} GFLOP/s ({compute}); of that: {shares}")


CASES = {
    **{
        f"inference-{kind}": Case(
            partial(_stock_inference, kind),
            partial(_our_inference, kind),
            partial(_random_weights, kind) if kind.startswith("r101") else None,
        )
        for kind in IMAGES
    },
    "inference-single": Case(partial(_stock_inference, "352"), _our_single_images),
    "inference-fp32": Case(
        partial(_stock_inference, "352"), partial(_our_inference, "352", precision="fp32")
    ),
    **{
        f"step-{m}": Case(partial(_stock_step, m), partial(_our_step, m))
        for m in ("fsce", "defrcn", "mfdc", "base")
    },
    "clip": Case(_stock_clip, _our_clip),
    "pcb": Case(_stock_pcb, _our_pcb),
    "matrix-product": Case(None, _distance_from_the_limit),
}

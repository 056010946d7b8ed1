"""Every key, with its type and default. `configs/` holds the groups; docs/configuration.md explains them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass, make_dataclass
from typing import Any, Optional

from fsod_aug.data.errors import UserError, hint
from fsod_aug.detector.schedule import Schedule

STAGES = ("generate", "finetune", "harvest", "mine", "select", "paste", "augmented")
MODELS = ("base", "finetune", "augmented")
SELECTORS = (
    *("spectral", "kmeans", "random", "syn_max", "clip_max"),
    *("instance_max", "clip_uniform", "instance_uniform"),
)


def choice(default: str | None, *others: str) -> Any:
    return field(default=default, metadata={"choices": [c for c in (default, *others) if c]})


def within(default: Any, low: float, high: float = float("inf")) -> Any:
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"range": (low, high)})
    return field(default=default, metadata={"range": (low, high)})


def path(default: str | None = None, *, or_name: bool = False) -> Any:
    """With `or_name`, a bare word may name something of ours instead."""
    return field(default=default, metadata={"path": True, "or_name": or_name})


def group(kind: type) -> Any:
    return field(default_factory=kind)


# The fields of a Schedule, each None until the user overrides it.
ScheduleOverrides: Any = make_dataclass(
    "ScheduleOverrides",
    [(f.name, Optional[f.type], None) for f in fields(Schedule)],  # noqa: UP045
    namespace={"__module__": __name__},
)
ScheduleOverrides.__module__ = __name__


@dataclass
class Data:
    train: Any = path()  # a path, or a list of them
    test: Any = path()
    images: str | None = path()
    test_images: str | None = path()
    unlabelled: str | None = path()
    novel: Any = field(default_factory=list)
    shots: Any = 3  # a number, or "all"
    shot_files: str | None = path()


@dataclass
class Detector:
    config: str | None = path(or_name=True)
    weights: str | None = path()
    classes: Any = path(or_name=True)  # a list, "voc", "coco", or a text file
    pretrained: str | None = path()


@dataclass
class Pcb:
    enabled: bool = False
    network: str = "resnet50.tv_in1k"
    weights: str | None = path()
    weight: float = within(0.5, 0, 1)


@dataclass
class Method:
    name: str = "tfa"
    schedules: list[str] = field(default_factory=list)
    architecture: str = choice("fpn", "c4")
    protocol: str = choice("balanced", "novel_only", "with_base")
    classifier: str = choice("linear", "cosine")
    start: str | None = choice(None, "randinit", "remove", "combine", "borrow")
    affine: bool = False
    twin: bool = False
    pcb: Pcb = group(Pcb)


@dataclass
class Recipe:
    name: str = "baseline"
    stages: list[str] = field(default_factory=list, metadata={"choices": STAGES})


@dataclass
class Benchmark:
    name: str | None = None
    root: str = path("datasets")


@dataclass
class Clip:
    model: str = "ViT-B-32-quickgelu"
    pretrained: str = "openai"


@dataclass
class Mine:
    threshold: float = within(0.6, 0, 1)
    ceiling: float = within(1.0, 0, 1)
    scan: str = choice("quota", "all")
    cap: int | None = within(2000, 1)


@dataclass
class Harvest:
    rounds: int = within(2, 1, 2)
    images: int = within(2000, 1)
    regions: int = within(200, 1)
    belief: float = within(0.5, 0, 1)
    per_class: int = within(100, 0)


@dataclass
class Select:
    per_class: int | None = within(3, 1)
    backgrounds: str = choice("mined", "random")


@dataclass
class Paste:
    mode: str = choice("cnpb", "addition", "mosaic", "cutmix", "cbpn")
    pairing: str = choice("minority", "majority")
    same_category: bool = True
    ratio: list[float] = within([0.2, 0.5], 0.001, 10)
    ratio_of: str = choice("crop", "background")
    candidates: int = within(1000, 1, 1_000_000)
    augment: str = choice("none", "crop", "jitter", "flip", "rotate", "trivial")


@dataclass
class Generator:
    model: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    prompts: str = choice("a5", "none", "a", "one", "one5", "real", "adj")
    count: int = within(200, 1)
    steps: int = within(50, 1)
    guidance: float = 7.5
    size: int = within(512, 8, 4096)
    batch: int = within(4, 1)
    seed: int = within(0, 0)


@dataclass
class Synthetic:
    images: str | None = path()
    real: bool = False
    per_class: int = within(20, 1)
    selector: str = choice(*SELECTORS)
    draw: int = within(0, 0)
    saliency: str = path("dino", or_name=True)
    segmentation: str | None = path()
    cutout: str = choice("box", "saliency", "segmentation", "whole")
    ratio: list[float] = within([0.2, 0.5], 0.001, 10)
    ratio_of: str = choice("crop", "background")
    candidates: int = within(1, 1, 1_000_000)


@dataclass
class Filter:
    threshold: float = within(0.1, 0, 1)
    names: str = choice("all", "novel")


@dataclass
class FpRatio:
    sample: int | None = within(200, 0)


@dataclass
class Report:
    enabled: bool = True
    before: str = choice("base", "finetune", "none")


@dataclass
class Export:
    format: str = choice("coco", "yolo", "detectron2")
    to: str | None = path()
    base: bool = False


@dataclass
class Table:
    runs: Any = path()
    metric: Any = "auto"
    published: str | None = None
    plot: bool = False


@dataclass
class Config:
    out: str = "runs/default"
    reuse: str | None = path()
    label: str | None = None
    seed: int = within(0, 0, 2**32)
    base_seed: int = within(0, 0, 2**32)
    device: str = "auto"
    precision: str = choice("auto", "fp32", "bf16", "fp16")
    cache_gb: float = within(2.0, 0)
    save_seconds: float = within(10.0, 0)
    stage: str | None = choice(None, *MODELS)
    schedule: str = choice("auto", "published")
    screen: str = choice("all", "paper", "none")
    rescore: str = choice("none", "filter", "fuse")
    metric: str | None = choice(None, "voc07", "coco")
    detections: str | None = path()
    images: str | None = path()
    draw: bool = True
    draw_above: float = within(0.5, -1, 1)
    data: Data = group(Data)
    detector: Detector = group(Detector)
    method: Method = group(Method)
    recipe: Recipe = group(Recipe)
    benchmark: Benchmark = group(Benchmark)
    base: ScheduleOverrides = group(ScheduleOverrides)
    train: ScheduleOverrides = group(ScheduleOverrides)
    retrain: ScheduleOverrides = group(ScheduleOverrides)
    clip: Clip = group(Clip)
    harvest: Harvest = group(Harvest)
    mine: Mine = group(Mine)
    select: Select = group(Select)
    paste: Paste = group(Paste)
    generator: Generator = group(Generator)
    synthetic: Synthetic = group(Synthetic)
    filter: Filter = group(Filter)
    fp_ratio: FpRatio = group(FpRatio)
    report: Report = group(Report)
    export: Export = group(Export)
    table: Table = group(Table)


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """(dotted key, value, metadata) for every key."""
    for entry in fields(node):
        value = getattr(node, entry.name)
        if is_dataclass(value):
            yield from leaves(value, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, value, entry.metadata


def as_list(value: Any) -> list[str]:
    return [] if value is None else [str(item) for item in (value if isinstance(value, list) else [value])]


def validated(config: Config) -> Config:
    """Check what types alone cannot."""
    config.metric = "voc07" if config.metric == "voc" else config.metric
    for key, value, rules in leaves(config):
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            if "choices" in rules and item not in rules["choices"]:
                raise UserError(f"{key}: unknown value {item!r}. {hint(item, rules['choices'])}")
            if "range" in rules and not (low := rules["range"][0]) <= item <= (high := rules["range"][1]):
                raise UserError(f"{key}: {item} should be at least {low} and at most {high}.")
        if key.endswith(".ratio") and (len(value) != 2 or value[0] > value[1]):
            raise UserError(f"{key}: give [smallest,largest], not {value}.")
    shots = config.data.shots
    if shots != "all" and not (type(shots) is int and shots > 0):
        raise UserError(f"data.shots: give a whole number above 0, or all, not {shots!r}.")
    if config.mine.ceiling <= config.mine.threshold:
        raise UserError("mine.ceiling should be above mine.threshold.")
    if config.schedule == "published" and not config.benchmark.name:
        raise UserError("schedule=published needs benchmark=voc1, voc2, voc3 or coco.")
    config.data.novel = list(dict.fromkeys(as_list(config.data.novel)))
    return config

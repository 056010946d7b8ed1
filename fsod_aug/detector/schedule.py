"""How one training goes. The values come from the rules in `configs/schedules/`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fsod_aug.data.errors import UserError, hint

TRAINABLE = ("resnet", "res4", "res5", "fpn", "rpn", "head", "fc2", "affine", "twin", "encoder", "predictor")


@dataclass
class Schedule:
    steps: int = 0  # 0: from the number of training records, by `epochs` or `pace`
    epochs: float = 0.0
    pace: float = 0.0  # steps = pace × √records
    batch: int = 4
    group: int = 2  # images in one backward pass: one GPU's share of the published batch
    optimizer: str = "adamw"
    lr: float = 0.001
    body_lr: float = 1.0  # factor on lr for all but the predictor, the affine layers and the encoder
    warmup: int = 0
    decay: str = "cosine"
    decay_at: list[int] = field(default_factory=list)
    gamma: float = 0.1
    weight_decay: float = 1e-4
    bias_decay: float = 1e-4
    clip: float = 0.0  # largest gradient norm; 0 for none
    pull_back: float = 0.0  # the share of their change that the detector's old weights give up at the end
    trainable: list[str] = field(default_factory=lambda: ["predictor"])
    merge_shots: bool = True  # off: a record a box, as the published VOC loaders make
    crop: bool = False
    rois: int = 0  # these three: 0 keeps the detector's own value
    proposals: int = 0
    foreground_iou: float = 0.0
    dropout: float = 0.0
    roi_gradient: float = 1.0  # DeFRCN's λ for the RoI branch
    rpn_gradient: float = 0.0
    contrast_weight: float = 0.0  # FSCE's λ
    contrast_iou: float = 0.7  # FSCE's φ
    contrast_halve_at: list[int] = field(default_factory=list)
    distill_from: int = -1  # the step at which MFDC's distillation begins; -1 for never
    distill_distribution: bool = False

    def __post_init__(self) -> None:
        choices = {"optimizer": ("adamw", "sgd"), "decay": ("cosine", "step"), "trainable": TRAINABLE}
        for key, known in choices.items():
            for value in self.trainable if key == "trainable" else [getattr(self, key)]:
                if value not in known:
                    raise UserError(f"{key}: unknown value {value!r}. {hint(value, known)}")
        if min(self.batch, self.group) < 1 or min(self.steps, self.lr) < 0 or not self.trainable:
            raise UserError("Training needs a positive batch, group, steps and lr, and something trainable.")

    def length(self, records: int) -> int:
        by_size = self.epochs * records / self.batch + self.pace * math.sqrt(max(records, 10))
        return self.steps or math.ceil(by_size)

    def lr_factor(self, step: int, length: int) -> float:
        warm = 0.001 + 0.999 * step / self.warmup if step < self.warmup else 1.0
        if self.decay == "cosine":
            return warm * (1 + math.cos(math.pi * step / length)) / 2
        return warm * self.gamma ** sum(step >= milestone for milestone in self.decay_at)


def resolve(
    rules: Iterable[Mapping[str, Any]], case: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Schedule:
    """Apply, in order, every rule whose `when` fits the case. A mapping as a value is indexed by K."""
    values: dict[str, Any] = {}
    for rule in rules:
        when = rule["when"].items()
        if all(
            case[key] in wanted if isinstance(wanted, list) else case[key] == wanted for key, wanted in when
        ):
            values |= {key: value for key, value in rule.items() if key != "when"}
    values |= overrides
    for key, value in values.items():
        if isinstance(value, Mapping):
            if case["shots"] not in value:
                raise UserError(
                    f"{case['method']} has published schedules for {sorted(value)} shots on {case['benchmark']}, "
                    f"not {case['shots']}. Use schedule=auto."
                )
            values[key] = value[case["shots"]]
    return Schedule(**values)

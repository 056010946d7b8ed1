"""MFDC's memory bank and its three distillations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fsod_aug.detector.extras import Extra, Losses, Regions
from fsod_aug.detector.model import FewShotRCNN
from fsod_aug.runtime import processes

CAPACITY = 2048
SHARPNESS = 10.0
RECOGNITION, LOCALISATION, DISTRIBUTION = 0.1, 0.7, 0.1
DRAW_CHANCE, DRAWS, NEIGHBOURS = 0.3, 10, 2


class Memory(nn.Module):
    """The latest features of each class, with running sums so that nothing is averaged twice."""

    bank: Tensor
    seen: Tensor
    sums: Tensor

    def __init__(self, classes: int, width: int, dtype: torch.dtype, capacity: int = CAPACITY) -> None:
        super().__init__()
        self.register_buffer("bank", torch.zeros(classes, capacity, width, dtype=dtype))
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.long))
        self.register_buffer("sums", torch.zeros(2, classes, width, dtype=torch.float64))  # of x and of x²

    def append(self, features: Tensor, labels: Tensor) -> None:
        capacity = self.bank.shape[1]
        member = F.one_hot(labels, len(self.seen))
        place, total = (member.cumsum(dim=0) * member).sum(dim=1) - 1, member.sum(dim=0)
        kept = place >= total[labels] - capacity
        labels, new = labels[kept], features[kept].to(self.bank.dtype)
        slots = (self.seen[labels] + place[kept]) % capacity
        arriving, leaving = new.double(), self.bank[labels, slots].double()
        self.sums.index_add_(1, labels, torch.stack([arriving - leaving, arriving**2 - leaving**2]))
        self.bank[labels, slots] = new
        self.seen += total

    @property
    def filled(self) -> Tensor:
        return self.seen.clamp(max=self.bank.shape[1])

    def means(self) -> Tensor:
        return (self.sums[0] / self.filled.clamp(min=1)[:, None]).float()

    def variances(self) -> Tensor:
        count = self.filled.clamp(min=2)[:, None]
        return ((self.sums[1] - self.sums[0] ** 2 / count) / (count - 1)).clamp(min=0).float()


def soft_labels(features: Tensor, labels: Tensor, prototypes: Tensor, is_novel: Tensor) -> Tensor:
    """How much each region resembles its own class and each novel class."""
    cosine = F.normalize(features.detach().float(), dim=1) @ F.normalize(prototypes, dim=1).T
    counted = is_novel | F.one_hot(labels, len(is_novel)).bool()
    return (SHARPNESS * torch.where(counted, cosine, -1)).softmax(dim=1)


def recognition_loss(logits: Tensor, soft: Tensor) -> Tensor:
    """Mean KL divergence; the soft labels give the background nothing."""
    return F.kl_div(logits.log_softmax(dim=1)[:, :-1], soft, reduction="sum") / max(len(soft), 1)


def localisation_loss(deltas: Tensor, targets: Tensor, soft: Tensor, sampled: int) -> Tensor:
    """Every class's regressor learns each region's target, as far as the region resembles the class."""
    errors = (deltas.unflatten(1, (-1, 4)) - targets[:, None]).abs().sum(dim=2)
    return (soft * errors).sum() / sampled


def synthetic_features(memory: Memory, classes: Tensor, is_novel: Tensor) -> tuple[Tensor, Tensor]:
    """Draws around each class's mean, with the variance of the nearest base classes."""
    means = memory.means()
    (donors,) = (~is_novel & (memory.filled > 1)).nonzero(as_tuple=True)
    classes = classes[(memory.filled[classes] > 0) & (len(donors) > 0)]
    nearest = torch.cdist(means[classes], means[donors]).topk(min(NEIGHBOURS, len(donors)), largest=False)
    spread = memory.variances()[donors[nearest.indices]].mean(dim=1).sqrt()
    centre, spread = (value.repeat_interleave(DRAWS, dim=0) for value in (means[classes], spread))
    return centre + spread * torch.randn_like(centre), classes.repeat_interleave(DRAWS)


class Distillation(Extra):
    """A step's features join the memory when the step ends, so that gradients can be accumulated."""

    is_novel: Tensor

    def __init__(
        self, is_novel: Sequence[bool], width: int, dtype: torch.dtype, start: int, distribution: bool
    ):
        super().__init__()
        self.register_buffer("is_novel", torch.tensor(is_novel))
        self.for_class, self.for_box = (
            Memory(len(is_novel), width, dtype),
            Memory(len(is_novel), width, dtype),
        )
        self.start, self.distribution = start, distribution
        self.pending: dict[int, tuple[Tensor, ...]] = {}

    def losses(self, model: FewShotRCNN, regions: Regions, losses: Losses, step: int) -> Losses:
        (rows,) = (regions.labels < len(self.is_novel)).nonzero(as_tuple=True)
        labels, seen = regions.labels[rows], regions.prediction
        for_class, for_box = seen.class_features[rows].detach(), seen.box_features[rows].detach()
        self.pending[regions.place] = for_class, for_box, labels
        if step < self.start:
            return losses
        transform = model.roi_heads.box_predictor.box2box_transform
        targets = transform.get_deltas(regions.xyxy[rows], regions.matched_xyxy[rows])
        class_soft = soft_labels(for_class, labels, self.for_class.means(), self.is_novel)
        box_soft = soft_labels(for_box, labels, self.for_box.means(), self.is_novel)
        localisation = localisation_loss(seen.deltas[rows], targets, box_soft, len(regions.labels))
        losses = losses | {
            "loss_box_reg": LOCALISATION * losses["loss_box_reg"],
            "loss_recognition": RECOGNITION * recognition_loss(seen.logits[rows], class_soft),
            "loss_localisation": LOCALISATION * localisation,
        }
        if self.distribution:
            present = labels[self.is_novel[labels]].unique()
            chosen = present[torch.rand(len(present), device=present.device) < DRAW_CHANCE]
            features, classes = synthetic_features(self.for_class, chosen, self.is_novel)
            if len(classes):
                losses["loss_distribution"] = DISTRIBUTION * F.cross_entropy(
                    model.classify(features), classes
                )
        return losses

    def after_step(self, model: FewShotRCNN) -> None:
        own = [self.pending[place] for place in sorted(self.pending)]
        if processes.count() > 1:
            own = [tuple(t.cpu() for t in group) for group in own]
        groups = [group for share in processes.gather(own) for group in share]
        for_class, for_box, labels = (
            torch.cat(c).to(self.is_novel.device) for c in zip(*groups, strict=True)
        )
        self.for_class.append(for_class, labels)
        self.for_box.append(for_box, labels)
        self.pending = {}

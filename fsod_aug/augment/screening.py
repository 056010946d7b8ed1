"""Choosing backgrounds: images with a false positive, where CLIP sees no novel object."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.geometry import Array

CHUNK = 32  # images mined and screened together
WEAK = 0.2  # novel detections above this are shown to CLIP, and may top a class up
NOVEL_SUM, NOVEL_BEST = 0.1, 0.5
# With few names a softmax has nowhere else to put its weight, so these stand in.
STAND_INS = (
    *("person", "car", "dog", "chair", "table", "bottle", "plant", "building"),
    *("wall", "floor", "road", "sky", "grass", "water", "blur"),
)
ENOUGH_NAMES = 10

Judge = Callable[[Boxes], Array]  # boxes to CLIP's score for each novel class


def rivals(names: Sequence[str], novel: Sequence[str]) -> list[str]:
    """The novel names, then the names that compete with them in CLIP's softmax."""
    others = [name for name in names if name not in novel]
    taken = " ".join([*novel, *others]).lower().replace("_", " ").split()
    return [
        *novel,
        *others,
        *(name for name in STAND_INS if len(others) < ENOUGH_NAMES and name not in taken),
    ]


def passes(rule: str, novel_scores: Array, is_candidate: Array) -> Array:
    """Which of one image's candidates are safe to learn as background. One bad box spoils the image."""
    if (novel_scores > NOVEL_BEST).any():
        return np.zeros_like(is_candidate)
    return is_candidate & (novel_scores.sum(axis=1) <= NOVEL_SUM) if rule == "all" else is_candidate


@dataclass(frozen=True)
class Background:
    image: int
    label: int
    kind: str  # false_positive, weaker or random
    boxes: Boxes


@dataclass
class Selection:
    """Fills each novel class's quota from images in the order offered. An image serves one class."""

    novel: list[int]
    quota: float
    low: float
    high: float
    rule: str  # all, paper or none
    judge: Judge
    chosen: list[Background] = field(default_factory=list)
    rejected: list[Boxes] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.filled = dict.fromkeys(self.novel, 0)
        self.used: set[int] = set()

    @property
    def wanting(self) -> list[int]:
        return [label for label in self.novel if self.filled[label] < self.quota]

    def _take(self, background: Background) -> None:
        self.chosen.append(background)
        self.filled[background.label] += 1
        self.used.add(background.image)

    def _shown(self, found: Dataset, image: int, low: float) -> Boxes:
        """What CLIP looks at. By default: the weak detections too, and the whole image (label -1)."""
        boxes = found.boxes_of(image)
        if self.rule != "all":
            return boxes[boxes.score > low]
        return Boxes.join([boxes, Boxes.of(image, -1, [0, 0, *found.images[image].size], score=0)])

    def _screen(self, found: Dataset, images: Sequence[int], low: float) -> list[tuple[Boxes, Array]]:
        shown = [self._shown(found, image, low) for image in images]
        everything = Boxes.join(shown)
        blind = self.rule == "none" or not len(everything)
        scores = np.zeros((len(everything), 1)) if blind else self.judge(everything)
        parts = np.split(scores, np.cumsum([len(boxes) for boxes in shown]))
        notes = ([None if blind else {"clip": round(float(row.max()), 4)} for row in part] for part in parts)
        return [(boxes.but(notes=note), part) for boxes, part, note in zip(shown, parts, notes, strict=False)]

    def _is_candidate(self, boxes: Boxes, low: float, high: float) -> Array:
        return (boxes.score > low) & (boxes.score <= high) & np.isin(boxes.label, self.wanting)

    def _consider(self, found: Dataset, images: Sequence[int], low: float, high: float, kind: str) -> None:
        images = [
            i for i in images if i not in self.used and self._is_candidate(found.boxes_of(i), low, high).any()
        ]
        for image, (boxes, scores) in zip(images, self._screen(found, images, low), strict=True):
            candidate = self._is_candidate(boxes, low, high)
            kept = boxes[passes(self.rule, scores, candidate)]
            if len(kept):
                label = min(kept.label.tolist(), key=lambda label: (self.filled[label], label))
                self._take(Background(image, label, kind, kept[kept.label == label]))
            elif kind == "false_positive" and candidate.any():
                self.rejected.append(boxes[candidate])

    def offer(self, found: Dataset, start: int) -> None:
        """Screen the chunk of images from `start`. `found` holds their novel detections."""
        images = range(start, min(start + CHUNK, len(found.images)))
        self._consider(found, images, self.low, self.high, "false_positive")

    def top_up(self, found: Dataset) -> None:
        """Give short classes their strongest weaker false positives, then clean random backgrounds."""
        weaker = found.boxes[self._is_candidate(found.boxes, WEAK, self.low)]
        images = list(dict.fromkeys(weaker.image[np.argsort(-weaker.score, kind="stable")].tolist()))
        for start in range(0, len(images), 8):
            self._consider(found, images[start : start + 8], WEAK, self.low, "weaker")
        self.fill_at_random(found)

    def fill_at_random(self, found: Dataset) -> None:
        """Images with no novel detection come first; the screen applies to them as a whole."""
        counts = np.bincount(found.boxes.image, minlength=len(found.images))
        images = [image for image in np.argsort(counts > 0, kind="stable").tolist() if image not in self.used]
        for start in range(0, len(images), 8):
            if not self.wanting:
                return
            batch = images[start : start + 8]
            for image, (boxes, scores) in zip(batch, self._screen(found, batch, self.low), strict=True):
                if self.wanting and passes(self.rule, scores, np.ones(len(boxes), dtype=bool)).all():
                    self._take(
                        Background(
                            image, min(self.wanting, key=self.filled.__getitem__), "random", Boxes.of()
                        )
                    )

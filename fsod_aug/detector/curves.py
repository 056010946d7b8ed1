"""Training curves for TensorBoard."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from torch.utils.tensorboard import SummaryWriter

EVERY = 10


class Curves:
    """Writes the mean of every few steps. Points after `first_step`, from an earlier try, are hidden."""

    def __init__(self, folder: Path | None, first_step: int) -> None:
        self.writer = SummaryWriter(str(folder), purge_step=first_step + 1) if folder else None
        self.values: dict[str, list[float]] = defaultdict(list)
        self.step = first_step

    def add(self, step: int, values: dict[str, float]) -> None:
        self.step = step
        for name, value in values.items():
            self.values[name].append(value)
        if step % EVERY == 0:
            self._flush()

    def _flush(self) -> None:
        for name, values in self.values.items() if self.writer else ():
            self.writer.add_scalar(name, fmean(values), self.step)  # type: ignore[union-attr]
        self.values.clear()

    def __enter__(self) -> "Curves":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        if self.writer:
            self.writer.close()

"""The training loop. A batch is a fixed list of groups, however many processes share it."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path

import torch
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from fsod_aug.data.errors import UserError
from fsod_aug.detector.checkpoint import write_state
from fsod_aug.detector.curves import Curves
from fsod_aug.detector.extras import Extra, Losses, Regions
from fsod_aug.detector.frozen import Prepared, SplitModel, freeze_all_but, prefixes
from fsod_aug.detector.layers import one_graph
from fsod_aug.detector.model import FewShotRCNN
from fsod_aug.detector.schedule import Schedule
from fsod_aug.detector.views import Stream
from fsod_aug.runtime import processes
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.draws import Draws
from fsod_aug.runtime.progress import progress
from fsod_aug.runtime.threads import MAX_WORKERS, network_workers

log = logging.getLogger(__name__)

Orders = list[Callable[[], Prepared]]
Gradients = tuple[Sequence[Tensor | None], dict[str, float]]  # with the losses that they are of


def configure(model: FewShotRCNN, schedule: Schedule) -> None:
    """Put the schedule's settings on the model's stock components."""
    freeze_all_but(model, schedule.trainable)
    model.train().to(memory_format=torch.channels_last)
    model.dropout = schedule.dropout
    heads = model.roi_heads
    heads.batch_size_per_image = schedule.rois or heads.batch_size_per_image
    if schedule.proposals:
        model.proposal_generator.post_nms_topk[True] = schedule.proposals
    if schedule.foreground_iou:
        heads.proposal_matcher = type(heads.proposal_matcher)([schedule.foreground_iou], [0, 1])
    if model.parts.affine:
        model.affine_rpn.gradient_scale = schedule.rpn_gradient
        model.affine_rcnn.gradient_scale = schedule.roi_gradient


def make_optimizer(trained: dict[str, nn.Parameter], schedule: Schedule) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in trained.items():
        factor = 1.0 if name.startswith(prefixes(["predictor", "affine", "encoder"])) else schedule.body_lr
        decay = schedule.bias_decay if name.endswith("bias") else schedule.weight_decay
        groups.setdefault((schedule.lr * factor, decay), []).append(parameter)
    options = [
        {"params": p, "lr": lr, "peak": lr, "weight_decay": decay} for (lr, decay), p in groups.items()
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(options, momentum=0.9)
    return torch.optim.AdamW(options, fused=True)


def _add_gradient(parameter: nn.Parameter, gradient: Tensor) -> None:
    if parameter.grad is not None:
        parameter.grad += gradient
    elif gradient.stride() == parameter.stride():
        parameter.grad = gradient
    else:  # the fused optimiser reads both as flat memory
        parameter.grad = torch.empty_like(parameter).copy_(gradient)


class Training:
    """Trains `model` in place. The streams take turns to fill each batch."""

    def __init__(
        self,
        model: FewShotRCNN,
        streams: Sequence[Stream],
        schedule: Schedule,
        steps: int,
        extras: Sequence[Extra],
        compute: Compute,
        seed: int,
        cache_bytes: float = 2e9,
    ) -> None:
        self.model, self.streams, self.schedule, self.steps = (
            model.to(compute.device),
            streams,
            schedule,
            steps,
        )
        self.extras, self.compute, self.seed = nn.ModuleList(extras).to(compute.device), compute, seed
        self.hooks = list(extras)
        configure(model, schedule)
        self.split = SplitModel(model, compute, cache_bytes)
        self.trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not self.trained:
            raise UserError(f"trainable={schedule.trainable} names nothing that this detector has.")
        self.optimizer = make_optimizer(self.trained, schedule)
        self.scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        starts = range(0, schedule.batch, schedule.group)
        groups = [range(start, min(start + schedule.group, schedule.batch)) for start in starts]
        share = math.ceil(len(groups) / processes.count())
        self.own_groups = groups[processes.rank() * share :][:share]
        # With cached regions a group is mostly Python, which threads only slow down.
        self.side_by_side = compute.device.type == "cpu" and not self.split.keeps_regions
        self._orders: list[Orders] = []
        self.step = 0

    def _order(self, step: int, workers: Executor) -> list[Orders]:
        """The views of each of this process's groups."""

        def order(slot: int) -> Callable[[], Prepared]:
            position, stream = divmod(step * self.schedule.batch + slot, len(self.streams))
            return self.split.order(self.streams[stream][position], workers)

        return [[order(slot) for slot in group] for group in self.own_groups] if step < self.steps else []

    def _losses(self, group: range, items: list[Prepared]) -> Losses:
        draws = Draws(self.seed, "step", self.step, group.start)
        with self.compute.autocast(), one_graph():
            rois, vectors, losses = self.split.regions(items, draws)
            with draws:
                prediction = self.model.predict(vectors)
        losses |= self.model.roi_heads.box_predictor.losses((prediction.logits, prediction.deltas), rois)
        regions = Regions(rois, prediction, group.start)
        for extra in self.hooks:
            with draws:
                losses = extra.losses(self.model, regions, losses, self.step)
        return losses

    def _gradients(self, group: range, orders: Orders) -> Gradients:
        losses = self._losses(group, [wait() for wait in orders])
        values = len(group) / self.schedule.batch * torch.stack(list(losses.values()))
        parameters = list(self.trained.values())
        gradients = torch.autograd.grad(self.scaler.scale(values.sum()), parameters, allow_unused=True)
        return gradients, dict(zip(losses, values.tolist(), strict=True))

    def _accumulate(self, groups: Iterator[Gradients]) -> dict[str, float]:
        """Add up the gradients of this step's groups, in order and over all processes; return the losses."""
        own = []
        for gradients, losses in groups:
            own.append(losses)
            for parameter, gradient in zip(self.trained.values(), gradients, strict=True):
                if gradient is not None:
                    _add_gradient(parameter, gradient)
        parts = [part for share in processes.gather(own) for part in share]
        if processes.count() > 1:
            for parameter in self.trained.values():
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                processes.add_up(parameter.grad)
        return {name: sum(part.get(name, 0) for part in parts) for part in parts for name in part}

    def _take_step(self, workers: Executor) -> dict[str, float]:
        if self.model.parts.cosine:
            self.model.roi_heads.box_predictor.cls_score.project()
        groups = (workers.map if self.side_by_side else map)(self._gradients, self.own_groups, self._orders)
        self._orders = self._order(self.step + 1, workers)  # work for whoever ends its group first
        losses = self._accumulate(groups)
        if bad := [name for name, value in losses.items() if not math.isfinite(value)]:
            raise UserError(
                f"Training stopped at step {self.step}: the loss is not finite ({bad[0]}). "
                f"Lower the learning rate from {self.schedule.lr:g}."
            )
        for options in self.optimizer.param_groups:
            options["lr"] = options["peak"] * self.schedule.lr_factor(self.step, self.steps)
        if self.schedule.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.trained.values(), self.schedule.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        for extra in self.hooks:
            extra.after_step(self.model)
        self.step += 1
        return losses

    def _stateful(self) -> dict[str, nn.Module | torch.optim.Optimizer | torch.GradScaler]:
        return {"optimizer": self.optimizer, "extras": self.extras, "scaler": self.scaler}

    def _save(self, path: Path) -> None:
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        write_state(
            path, state | {"step": self.step, "trained": {n: p.data for n, p in self.trained.items()}}
        )

    def _restore(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        for name, parameter in self.trained.items():  # a partial load_state_dict would reset the frozen norms
            parameter.data.copy_(state["trained"][name])
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        self.step = state["step"]
        log.info(f"Resuming at step {self.step} of {self.steps}.")

    def run(self, resume: Path | None = None, curves: Path | None = None, save_seconds: float = 10) -> None:
        """With `resume`, state is saved there now and then, and picked up from there."""
        if resume and processes.from_first(resume.exists()):
            self._restore(resume)
        first = processes.rank() == 0
        next_save = time.monotonic() + save_seconds
        threads = network_workers(len(self.own_groups) if self.side_by_side else MAX_WORKERS)
        with EventStorage(), threads as workers, Curves(curves if first else None, self.step) as board:
            self._orders = self._order(self.step, workers)
            bar = progress(range(self.step, self.steps), "train", self.steps, initial=self.step, unit="step")
            for _ in bar:
                losses = self._take_step(workers)
                board.add(self.step, losses | {"lr": self.optimizer.param_groups[-1]["lr"]})
                bar.set_postfix_str(f"loss {sum(losses.values()):.3f}", refresh=False)
                if resume and first and (now := time.monotonic()) >= next_save:
                    self._save(resume)
                    next_save = now + save_seconds * max(
                        1, 5 * (time.monotonic() - now)
                    )  # at most 2% of the time

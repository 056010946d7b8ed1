"""Aligned RoIAlign as a weighted lookup of feature rows, which a CPU does many times faster."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def _taps(
    start: Tensor, end: Tensor, extent: Tensor, bins: int, samples: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: each bin's first pixel, the weights from there on, and how many a box needs."""
    width = (end - start) / bins
    count = torch.full_like(width, samples) if samples > 0 else width.ceil().clamp(min=1)
    index = torch.arange(int(count.max()), device=start.device)
    within = torch.arange(bins, device=start.device)[:, None] + (index + 0.5) / count[:, None, None]
    at = start[:, None, None] + within * width[:, None, None]  # (box, bin, sample)
    limit = extent[:, None, None]
    used = index < count[:, None, None]
    share = (used & (at >= -1) & (at <= limit) & (width > 0)[:, None, None]) / count[:, None, None]
    at = torch.minimum(at.clamp(min=0), limit - 1)
    first = at[..., :1].floor()
    offset = (at - first) * used
    needed = offset.flatten(1).amax(dim=1).ceil().long() + 1
    pixel = torch.arange(int(needed.max()), device=start.device)
    weights = ((1 - (offset[..., None] - pixel).abs()).clamp(min=0) * share[..., None]).sum(dim=2)
    return first.long(), weights, needed


def roi_align(
    levels: Sequence[Tensor],
    scales: Sequence[float],
    xyxy: Tensor,
    image: Tensor,
    level: Tensor,
    bins: int,
    samples: int,
    every: int = 1,
) -> Tensor:
    """Pool each box from its image's map at its level. `every=2` computes only every other bin."""
    channels, side = levels[0].shape[1], len(range(0, bins, every))
    rows = [maps.permute(0, 2, 3, 1).reshape(-1, channels) for maps in levels]
    table = torch.cat(rows) if len(rows) > 1 else rows[0]
    if table.requires_grad:
        table = table.float()  # gradients add up over many boxes
    if not len(xyxy):
        return table.new_zeros(0, channels, side, side)
    height, width = level.new_tensor([maps.shape[2:] for maps in levels])[level].unbind(1)
    origin = level.new_tensor([0, *map(len, rows)]).cumsum(0)[level] + image * height * width
    x0, y0, x1, y1 = (xyxy * xyxy.new_tensor(scales)[level, None] - 0.5).unbind(1)
    top, y_weights, tall = _taps(y0, y1, height, bins, samples)
    left, x_weights, wide = _taps(x0, x1, width, bins, samples)
    reach = torch.arange(max(y_weights.shape[2], x_weights.shape[2]), device=xyxy.device)
    y_rows = (
        torch.minimum(top + reach, height[:, None, None] - 1) * width[:, None, None] + origin[:, None, None]
    )
    x_rows = torch.minimum(left + reach, width[:, None, None] - 1)
    # Boxes that need the same number of pixels a bin form one dense block of the lookup.
    shapes, order = (tall * len(reach) + wide - 1).sort(stable=True)
    kinds, counts = shapes.unique_consecutive(return_counts=True)
    y_rows, y_weights, x_rows, x_weights = (t[order, ::every] for t in (y_rows, y_weights, x_rows, x_weights))
    indices, weights, done = [], [], 0
    for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
        block, done = slice(done, done + count), done + count
        ny, nx = kind // len(reach), kind % len(reach) + 1
        indices.append((y_rows[block, :, None, :ny, None] + x_rows[block, None, :, None, :nx]).flatten())
        weights.append(
            (y_weights[block, :, None, :ny, None] * x_weights[block, None, :, None, :nx]).flatten()
        )
    lengths = (tall * wide)[order].repeat_interleave(side * side)
    pooled = F.embedding_bag(
        torch.cat(indices),
        table,
        lengths.cumsum(0) - lengths,
        mode="sum",
        per_sample_weights=torch.cat(weights).to(table.dtype),
    )
    pooled = pooled.to(levels[0].dtype).view(len(xyxy), -1)
    return (
        torch.empty_like(pooled)
        .index_copy_(0, order, pooled)
        .view(-1, side, side, channels)
        .permute(0, 3, 1, 2)
    )

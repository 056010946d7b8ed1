"""The RPN's losses, computed only where they look.

They read 256 anchors of an image's many thousands. Running the head on just those gives the stock
losses and gradients without a backward pass over whole feature maps.
"""

import torch
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from fsod_aug.detector.views import in_doubt, targets_of


def _hidden_at(head: StandardRPNHead, levels: list[Tensor], places: Tensor) -> Tensor:
    """The head's hidden layer at some places, which are numbered across the levels."""
    if not isinstance(head.conv, nn.Conv2d):  # a stack of convolutions sees further than 3x3
        return torch.cat([head.conv(maps)[0].flatten(1).T for maps in levels])[places]
    rows = [F.pad(maps[0].permute(1, 2, 0), (0, 0, 1, 1, 1, 1)).flatten(0, 1) for maps in levels]
    height, width = places.new_tensor([maps.shape[2:] for maps in levels]).unbind(1)
    level = torch.bucketize(places, (height * width).cumsum(0), right=True)
    place, stride = places - ((height * width).cumsum(0) - height * width)[level], width[level] + 2
    origin = places.new_tensor([0, *map(len, rows)]).cumsum(0)[level]
    corner = origin + place // width[level] * stride + place % width[level]
    step = torch.arange(3, device=places.device)
    window = (corner[:, None, None] + step[:, None] * stride[:, None, None] + step).flatten()
    patches = torch.cat(rows).index_select(0, window).view(len(places), -1)
    return F.linear(patches, head.conv.weight.permute(0, 2, 3, 1).flatten(1), head.conv.bias).relu()


def rpn_losses(rpn: RPN, levels: list[Tensor], targets: Instances) -> dict[str, Tensor]:
    """For one image."""
    anchors, head = Boxes.cat(rpn.anchor_generator(levels)), rpn.rpn_head
    (labels,), (matched,) = rpn.label_and_sample_anchors([anchors], [targets_of(targets)])
    (chosen,) = (labels >= 0).nonzero(as_tuple=True)
    chosen = chosen[~in_doubt(anchors[chosen], targets)]
    shapes = head.objectness_logits.out_channels
    hidden = _hidden_at(head, levels, chosen // shapes)
    own = (torch.arange(len(chosen), device=chosen.device), chosen % shapes)
    logits, deltas = (
        F.linear(hidden, layer.weight.flatten(1), layer.bias).float().unflatten(1, (shapes, -1))[own][None]
        for layer in (head.objectness_logits, head.anchor_deltas)
    )
    return rpn.losses([anchors[chosen]], [logits[..., 0]], [labels[chosen]], [deltas], [matched[chosen]])

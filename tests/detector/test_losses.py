"""Each loss against a slow transcription of its formula, in value and in gradient."""

import copy

import pytest
import torch
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage
from torch.nn import functional as F

from fsod_aug.detector import distillation
from fsod_aug.detector.contrastive import contrastive_loss
from fsod_aug.detector.layers import CosineClassifier, DecoupledAffine
from fsod_aug.detector.rpn import rpn_losses

IS_NOVEL = torch.tensor([False, True, False, False, True])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_same(fast, slow, *inputs):
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, inputs, retain_graph=True) for loss in (fast, slow))
    )


def test_contrastive_loss():
    raw, labels, ious = torch.randn(14, 6, requires_grad=True), torch.randint(4, (14,)), torch.rand(14)
    z, terms = F.normalize(raw, dim=1), []
    for i in (i for i in range(14) if ious[i] >= 0.4):
        below = sum(torch.exp(z[i] @ z[k] / 0.2) for k in range(14) if k != i)
        alike = [j for j in range(14) if labels[j] == labels[i]]
        terms.append(
            -sum(torch.log(torch.exp(z[i] @ z[j] / 0.2) / below) for j in alike if j != i) / len(alike)
        )
    assert_same(contrastive_loss(z, labels, ious, 0.4), sum(terms) / len(terms), raw)
    assert contrastive_loss(z, labels, ious, 2) == 0
    assert torch.autograd.gradcheck(
        lambda x: contrastive_loss(x, labels, ious, 0.4), z.detach().double().requires_grad_()
    )


def test_cosine_rows_are_projected_not_differentiated():
    layer, x = (
        CosineClassifier(torch.nn.Parameter(torch.randn(3, 5) * 0.1)),
        torch.randn(4, 5, requires_grad=True),
    )
    rows = (layer.weight / (layer.weight.norm(dim=1, keepdim=True) + 1e-5)).detach().requires_grad_()
    layer.project()
    slow = torch.stack([torch.stack([20 * w @ v / (v.norm() + 1e-5) for w in rows]) for v in x])
    torch.testing.assert_close(layer(x), slow)
    torch.testing.assert_close(
        torch.autograd.grad(layer(x).sum(), (layer.weight, x)), torch.autograd.grad(slow.sum(), (rows, x))
    )


def test_decoupling_scales_only_the_gradient_that_flows_past_the_affine_layer():
    layer, x = DecoupledAffine(3), torch.randn(2, 3, 4, 4, requires_grad=True)
    layer.weight.data.normal_()
    layer.gradient_scale = 0.01
    torch.testing.assert_close(layer(x), x * layer.weight)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad, (0.01 * layer.weight).expand_as(x))
    torch.testing.assert_close(layer.weight.grad, x.sum(dim=(0, 2, 3), keepdim=True))


def test_memory_keeps_the_latest_features_of_each_class():
    memory, history = distillation.Memory(5, 3, torch.float32, capacity=8), [[] for _ in range(5)]
    for count in (3, 50, 0, 7, 11):
        features, labels = torch.randn(count, 3), torch.randint(4, (count,))
        memory.append(features, labels)
        for feature, label in zip(features, labels, strict=True):
            history[label].append(feature)
    latest = torch.stack([torch.stack(own[-8:]) for own in history[:4]])
    torch.testing.assert_close(memory.means(), torch.cat([latest.mean(dim=1), torch.zeros(1, 3)]))
    torch.testing.assert_close(memory.variances()[:4], latest.var(dim=1))


def test_recognition_and_localisation_distillation():
    features, labels, prototypes = torch.randn(6, 4), torch.randint(5, (6,)), torch.randn(5, 4)
    prototypes[4] = 0
    slow_soft = torch.stack(
        [
            torch.tensor(
                [
                    F.cosine_similarity(f, prototypes[c], dim=0) if IS_NOVEL[c] or c == y else -1.0
                    for c in range(5)
                ]
            )
            .mul(10)
            .softmax(0)
            for f, y in zip(features, labels, strict=True)
        ]
    )
    soft = distillation.soft_labels(features, labels, prototypes, IS_NOVEL)
    torch.testing.assert_close(soft, slow_soft)
    logits, deltas, targets = (
        torch.randn(6, 6, requires_grad=True),
        torch.randn(6, 20, requires_grad=True),
        torch.randn(6, 4),
    )
    cells = [(i, c) for i in range(6) for c in range(5)]
    divergence = sum(soft[i, c] * torch.log(soft[i, c] / logits[i].softmax(0)[c]) for i, c in cells) / 6
    assert_same(distillation.recognition_loss(logits, soft), divergence, logits)
    error = sum(soft[i, c] * (deltas[i, 4 * c : 4 * c + 4] - targets[i]).abs().sum() for i, c in cells) / 40
    assert_same(distillation.localisation_loss(deltas, targets, soft, 40), error, deltas)


def test_synthetic_features_borrow_the_variance_of_the_two_nearest_base_classes():
    memory = distillation.Memory(5, 3, torch.float32)
    groups = {
        0: torch.randn(9, 3) + 1,
        1: torch.randn(2, 3),
        2: torch.randn(9, 3) * 5 + 90,
        3: torch.randn(9, 3) * 2,
    }
    for label, features in groups.items():
        memory.append(features, torch.full((len(features),), label))
    torch.manual_seed(1)
    drawn, labels = distillation.synthetic_features(memory, torch.tensor([1, 4]), IS_NOVEL)
    torch.manual_seed(1)
    spread = ((groups[0].var(dim=0) + groups[3].var(dim=0)) / 2).sqrt()
    torch.testing.assert_close(drawn, groups[1].mean(dim=0) + spread * torch.randn(10, 3))
    assert labels.tolist() == [1] * 10


@pytest.mark.parametrize("architecture", ["fpn", "c4"])
def test_the_sparse_rpn_losses_equal_stock_detectron2s(tiny, architecture):
    stock = tiny[architecture][2]
    rpn, shapes = copy.deepcopy(stock.proposal_generator).train(), stock.backbone.output_shape()
    sizes = {
        name: (1, shapes[name].channels, 128 // shapes[name].stride, 192 // shapes[name].stride)
        for name in rpn.in_features
    }
    maps = {name: torch.randn(size, requires_grad=True) for name, size in sizes.items()}
    targets = Instances((128, 192), gt_boxes=Boxes(torch.tensor([[0.0, 0, 40, 30], [60, 10, 190, 125]])))
    targets.gt_classes = torch.tensor([0, 1])
    with EventStorage():
        torch.manual_seed(1)
        ours = rpn_losses(rpn, list(maps.values()), targets)
        torch.manual_seed(1)
        _, theirs = rpn(ImageList(torch.empty(0), [(128, 192)]), maps, [targets])
    torch.testing.assert_close(ours, theirs)
    assert_same(sum(ours.values()), sum(theirs.values()), *maps.values(), *rpn.parameters())

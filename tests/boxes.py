"""Makes boxes and anchors for tests."""

import torch


def random_boxes(count, side=300):
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + (0.02 + torch.rand(count, 2) ** 2) * side / 2], 1)


def grid_boxes(count, side=12):
    """With few whole coordinates, so that many overlaps are equal, to each other and to simple fractions."""
    corners = torch.randint(side, (count, 2))
    return torch.cat([corners, corners + torch.randint(1, 6, (count, 2))], 1).float()


def targets_of(boxes, device):
    return [{"boxes": part.to(device), "labels": torch.randperm(len(part)).add(1).to(device)} for part in boxes]

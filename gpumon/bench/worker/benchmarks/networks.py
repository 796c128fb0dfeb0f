"""Small models with random weights, built here so that nothing is downloaded."""

from __future__ import annotations

import torch
from torch import nn

from ..failures import failed
from ..session import WorkerSession

CLASSES = 10
MLP_WIDTH = 1024
IMAGE_SIDE = 224
TOKENS = 128
VOCABULARY = 4096
_TRANSFORMER_WIDTH = 512


def batch_size(session: WorkerSession, on_gpu: int, on_cpu: int, sample_bytes: int) -> int:
    """Return the usual batch size, halved until it takes at most half of the free memory."""
    batch = on_gpu if session.on_gpu else on_cpu
    room = session.device.free_bytes() // 2
    while batch * sample_bytes > room:
        batch //= 2
    if not batch:
        raise failed("too_large", "Not even one sample fits in free memory.", "Free the device.")
    return batch


def mlp() -> nn.Module:
    layers = [part for _ in range(4) for part in (nn.Linear(MLP_WIDTH, MLP_WIDTH), nn.GELU())]
    return nn.Sequential(*layers, nn.LayerNorm(MLP_WIDTH), nn.Linear(MLP_WIDTH, CLASSES))


def _convolution(before: int, after: int, side: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, bias=False)
    # Keeps the signal's size from layer to layer, so that the output depends on the input.
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.long = nn.Sequential(
            _convolution(before, after, 3, stride), nn.ReLU(), _convolution(after, after, 3, 1)
        )
        self.short = _convolution(before, after, 1, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.long(images) + self.short(images))


def convolutional() -> nn.Module:
    """Build a residual network of four blocks."""
    return nn.Sequential(
        _convolution(3, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *(_Residual(*widths) for widths in ((64, 64), (64, 128), (128, 256), (256, 512))),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


def transformer() -> nn.Module:
    """Build a transformer encoder of four layers."""
    width = _TRANSFORMER_WIDTH
    layers = (nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(4))
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *layers)

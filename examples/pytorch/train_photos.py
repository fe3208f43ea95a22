"""Trains a small PyTorch network on the photos in photos/train/<class>/, and writes photos.onnx.

It needs torch, onnx, onnxscript and Pillow, and no part of Headrace.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

SIZE = 48


def pixels_of(file: Path) -> np.ndarray:
    """Does what torchvision's Resize and ToTensor do. `signature.pixels` calls this 0..1."""
    image = Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32).transpose(2, 0, 1) / 255


def block(before: int, after: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]


files = sorted(Path("photos/train").glob("*/*.jpg"))
classes = sorted({file.parent.name for file in files})
images = torch.tensor(np.stack([pixels_of(file) for file in files]))
labels = torch.tensor([classes.index(file.parent.name) for file in files])

torch.manual_seed(0)
head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(classes))]
model = nn.Sequential(*block(3, 16), *block(16, 32), *block(32, 64), *head)
optimizer = torch.optim.Adam(model.parameters(), 0.003)
for _ in range(300):
    batch = torch.randint(len(images), [32])
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
    optimizer.step()

torch.onnx.export(model.eval(), (images[:2],), "photos.onnx", dynamic_shapes=[{0: "rows"}])

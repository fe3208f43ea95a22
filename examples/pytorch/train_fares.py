"""Trains a small PyTorch network to predict taxi fares, and writes it to fares.onnx.

It needs torch, onnx, onnxscript and pandas, and no part of Headrace. It keeps a fifth of the trips
in test.csv, on which `headrace submit fares.yaml fares.onnx` judges the model.
"""

import pandas as pd
import torch
from torch import nn

NUMBERS = ["trip_miles", "trip_seconds", "pickup_community_area", "dropoff_community_area"]


class Fares(nn.Module):
    """Takes raw columns, because whatever turns them into features must be inside the model."""

    def __init__(self, numbers: torch.Tensor) -> None:
        super().__init__()
        logged = numbers.nan_to_num().log1p()
        self.register_buffer("mean", logged.mean(0))
        self.register_buffer("deviation", logged.std(0))
        self.layers = nn.Sequential(nn.Linear(len(NUMBERS), 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, numbers: torch.Tensor) -> torch.Tensor:
        return self.layers((numbers.nan_to_num().log1p() - self.mean) / self.deviation)


trips = pd.read_csv("trips.csv", dtype=str)[[*NUMBERS, "fare"]]
test = trips.sample(frac=0.2, random_state=0)
train = trips.drop(test.index)
train.to_csv("train.csv", index=False)
test.to_csv("test.csv", index=False)

torch.manual_seed(0)
numbers = torch.tensor(train[NUMBERS].to_numpy("float32"))
labels = torch.tensor(train[["fare"]].to_numpy("float32"))
model = Fares(numbers)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(1000):
    batch = torch.randint(len(numbers), [256])
    optimizer.zero_grad()
    nn.functional.huber_loss(model(numbers[batch]), labels[batch]).backward()
    optimizer.step()

torch.onnx.export(model.eval(), (numbers[:2],), "fares.onnx", dynamic_shapes=[{0: "rows"}])

"""PSNR and SSIM of predicted video frames."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.data import arrays
from trainer_module.metrics import names
from trainer_module.metrics.base import Metric, Outputs
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.sums import Totals

_ROUNDING_ERROR = 1 / 12  # Of 8-bit pixels. It keeps a perfect frame's PSNR finite, at 59 dB.


class Frames(Metric):
    """Mean PSNR and SSIM, over all predicted frames and for each step ahead."""

    def __init__(self, context: int, horizon: int) -> None:
        self._predicted = slice(context, context + horizon)
        self.names = names.for_frames(horizon)
        self.unbounded = tuple(name for name in self.names if name.startswith("psnr"))
        self.width = 2 * horizon + 1

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        frames = [episode[self._predicted] for episode in arrays.of_column(rows["frames"])]
        truth = np.stack(frames).astype(np.float32)
        predicted = outputs["prediction"].astype(np.float32)
        errors = np.square(truth - predicted).mean(axis=(2, 3, 4))
        psnr = 10 * np.log10(255**2 / np.maximum(errors, _ROUNDING_ERROR))
        window = min(11, *truth.shape[2:4])
        ssim = tf.image.ssim(truth, predicted, 255, filter_size=window).numpy()
        return np.column_stack([psnr, ssim, np.ones(len(rows))])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        by_step = (sums[:-1] / sums[-1]).reshape(2, -1)
        return [*by_step.mean(axis=1), *by_step.ravel()]

    def charts(self, totals: Totals) -> Sequence[Chart]:
        psnr = np.reshape(self.values_of(totals)[2:], (2, -1))[0].tolist()
        series = [Series(x=list(range(1, len(psnr) + 1)), y=psnr)]
        return [Chart(title="PSNR by horizon", x_label="Frames ahead", y_label="dB", series=series)]

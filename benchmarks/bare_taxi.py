"""The fastest baseline: plain pandas and Keras train and export, with no checks or records."""

import json
import sys

import keras
import numpy as np
import pandas as pd


def main(path: str, steps: str, batch_size: str) -> None:
    table = pd.read_csv(path).drop(columns="tips")
    label, numbers = table.pop("big_tipper").to_numpy("float32"), table.select_dtypes("number")
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    features = pd.concat([scaled, pd.get_dummies(table["payment_type"])], axis=1).to_numpy(
        "float32"
    )
    is_test = np.arange(len(table)) % 3 == 0
    chosen = np.random.default_rng(0).choice(np.flatnonzero(~is_test), int(steps) * int(batch_size))
    hidden = [keras.layers.Dense(width, "relu") for width in (128, 128)]
    model = keras.Sequential([*hidden, keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["auc"])
    model.fit(features[chosen], label[chosen], int(batch_size), verbose=0)
    _, auc = model.evaluate(features[is_test], label[is_test], 4096, verbose=0)
    model.export("bare_model", verbose=False)
    print(json.dumps({"stages": [], "metrics": {"auc": auc}}))


if __name__ == "__main__":
    main(*sys.argv[1:])

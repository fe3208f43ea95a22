"""The model side of Headrace: tasks, preprocessing, the training loop and the export."""

import os

# tf.Transform would otherwise point `tf.keras` at Keras 2, here and in every child process.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"
# An idle OpenMP thread spins for milliseconds by default. When other processes want the cores, that
# makes LightGBM, XGBoost and scikit-learn up to 100 times slower. Far fewer spins would slow
# them on idle cores. OpenMP reads this as it loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

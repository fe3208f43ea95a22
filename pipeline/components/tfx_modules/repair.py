"""Repairs a SavedModel that TF Serving could not run, because its variables are never restored.

`tf.saved_model.save` writes such a model for Keras 3, and TFX's own examples call it. Each weight
is then in the graph twice: the loader restores one copy, and the signatures read the other.
"""

import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf

from headrace_common.literal_paths import literal_path
from trainer_module.data.graph_ops import require_harmless


def repair(folder: Path) -> bool:
    """Saves the model anew if it has this fault, and returns whether it had.

    Python's loader has one variable for each weight. So what it loads can be saved again, with the
    same signatures, weights and assets.
    """
    if not has_unrestored_variables(folder):
        return False
    loaded = tf.saved_model.load(literal_path(folder))
    save_again(folder, loaded, dict(loaded.signatures))
    return True


def save_again(folder: Path, loaded: Any, signatures: dict[str, Any]) -> None:
    """Replaces the model in `folder`, from which it was loaded. Other files there are kept."""
    draft = folder.with_name("repaired")
    tf.saved_model.save(loaded, literal_path(draft), signatures=signatures)
    shutil.rmtree(folder / "variables")
    shutil.copytree(draft, folder, dirs_exist_ok=True, copy_function=shutil.move)
    shutil.rmtree(draft)


def has_unrestored_variables(folder: Path) -> bool:
    """Loads the model in a session, as TF Serving does, and looks at what its signatures read."""
    require_harmless(folder)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        meta = tf.compat.v1.saved_model.loader.load(session, ["serve"], literal_path(folder))
        outputs = (own.name for s in meta.signature_def.values() for own in s.outputs.values())
        calls = {graph.get_tensor_by_name(name).op for name in outputs if ":" in name}
        handles = [own for call in calls for own in call.inputs if own.op.type == "VarHandleOp"]
        return not all(session.run([tf.raw_ops.VarIsInitializedOp(resource=h) for h in handles]))

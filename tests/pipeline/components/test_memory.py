import subprocess

import numpy as np
import pytest

from headrace_common.errors import ConfigError
from pipeline.components.memory_check import memory_limit
from tests import media
from tests.support import HEADRACE, Project


@pytest.mark.parametrize(
    "override",
    [
        "task.layers=[3000000, 3000000]",
        f"task.layers=[{10**400}]",
        "task.members=90000000000",
        "task.bins=90000000000",
        "task.embedding_size=90000000000",
        "train.batch_size=90000000000",
    ],
)
def test_the_setting_that_cannot_fit_is_named(project, override):
    with pytest.raises(ConfigError, match=f"{override.partition('=')[0]}: training needs at least"):
        project.check(override)


def write_media(folder):
    random = np.random.default_rng(0)
    media.write_class_folders(folder / "photos", 12)
    (folder / "robots").mkdir()
    for index in range(12):
        pixels, boxes = media.scene(random, 2)
        media.write_voc_image(folder / "voc", index, pixels, boxes)
        media.save(folder / f"tiles/images/{index}.png", pixels)
        media.save(folder / f"tiles/masks/{index}.png", (pixels[..., 0] > 99).astype(np.uint8))
        np.savez(folder / f"robots/{index}.npz", **media.moving_square(random, steps=10))


@pytest.mark.parametrize(
    ("task", "path", "overrides"),
    [
        ("image_classification", "photos", ["task.widths=[8, 900000]", "task.blocks=900000000"]),
        ("embedding", "photos", ["task.dimensions=900000000"]),
        ("detection", "voc", ["task.pyramid_width=900000", "task.max_boxes=9000000000"]),
        ("segmentation", "tiles", ["task.width=900000", "task.context_layers=40"]),
        ("video_prediction", "robots", ["task.widths=[900000, 8]", "task.reach=900000"]),
    ],
)
def test_each_image_task_fits_as_it_comes_and_not_at_any_size(tmp_path, task, path, overrides):
    write_media(tmp_path)
    project = Project(tmp_path, data={"path": path}, task={"type": task}, train={})
    project.check()
    for override in [*overrides, "train.batch_size=900000000"]:
        with pytest.raises(ConfigError, match=f"{override.partition('=')[0]}: training needs"):
            project.check(override)


def test_a_run_under_a_ulimit_is_refused_before_it_writes(project):
    limited = ["bash", "-c", 'ulimit -v 3000000 && exec "$@"', "-", *HEADRACE]
    words = [*limited, "run", project.path, "--set", "task.layers=[15000, 15000]"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, "ulimit -v allows 2.9 GB" in done.stderr) == (2, True), done.stderr
    assert not project.root.path.exists()


def test_a_training_on_other_machines_is_not_held_to_this_one(project):
    project.check("task.layers=[400000, 400000]", "train.device=tpu")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/7\n", {"jobs/7/memory.max": "max\n", "jobs/memory.max": "5000\n"}),
        ("5:cpu:/\n4:memory:/outside\n", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_the_limit_of_a_cgroup_above_counts(tmp_path, membership, files):
    """The files are stand-ins, because making a real cgroup takes privileges."""
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == (5000, "this container or cgroup")

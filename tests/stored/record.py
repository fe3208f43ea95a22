"""`python -m tests.stored.record` archives a small project in the current format, once."""

import tarfile
import tempfile
from pathlib import Path

from pipeline.workspace.records.root_format import FORMAT_VERSION
from tests.support import Project, customers


def kept(member):
    """Logs and TensorBoard's files name the machine, and no command reads them."""
    if "/logs" in member.name or "tfevents" in member.name:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    target = Path(__file__).with_name(f"format_{FORMAT_VERSION}.tar.xz")
    with tempfile.TemporaryDirectory(prefix="churn-") as folder:
        project = Project(Path(folder), customers())
        project.command("run").check_returncode()
        project.command("predict", "data.csv", "-o", "predicted.csv").check_returncode()
        with tarfile.open(target, "x:xz") as archive:
            archive.add(folder, ".", filter=kept)


if __name__ == "__main__":
    main()

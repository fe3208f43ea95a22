"""Creates the project's environment, with the installer's own beside it, from a bare Python."""

import importlib.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path

INSTALLER = ["uv==0.13.15", "pyelftools>=0.31", "wheel>=0.45"]


def main(environment: Path) -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit("Headrace needs Python 3.11 to 3.13. Name one with `make PYTHON=python3.12`.")
    tools = environment / "tools"
    python = tools / "bin" / "python"
    # Debian and Ubuntu ship ensurepip apart from Python.
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    other_pip = shutil.which("pip3") or shutil.which("pip")
    if not has_ensurepip and not other_pip:
        sys.exit("This Python cannot install packages. Run `apt-get install python3-venv` first.")
    venv.create(environment, symlinks=True)
    venv.create(tools, symlinks=True, with_pip=has_ensurepip)
    pip = [python, "-m", "pip"] if has_ensurepip else [str(other_pip), "--python", python]
    subprocess.run([*map(str, pip), "install", "--quiet", "pip", *INSTALLER], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""A Python that sees only the libraries that a list of requirements names."""

import os
import sys
from importlib import metadata


def small_python(folder, requirements, code):
    """Links the libraries into `folder`. Returns the command and environment for that Python."""
    folder.mkdir()
    for line in (line for line in requirements if not line.startswith("#")):
        library = metadata.distribution(line.partition("==")[0].removesuffix("-cpu"))
        for parts in {file.parts[: 1 + (file.parts[0] == "google")] for file in library.files}:
            if parts[0] != ".." and not (link := folder.joinpath(*parts)).exists():
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(library.locate_file("/".join(parts)))
    return [sys.executable, "-S", "-P"], os.environ | {"PYTHONPATH": f"{code}:{folder}"}

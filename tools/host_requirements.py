"""Prints the lock file with the substitutions that this machine needs, if it needs any."""

import shutil
import sys
import sysconfig
from pathlib import Path

from old_glibc_wheels import adapted_wheels, host_needs_them


def substitutions() -> dict[str, str]:
    found = {}
    if host_needs_them():
        for name, wheel in adapted_wheels().items():
            found[name.replace("_", "-")] = f"{name} @ {wheel.as_uri()}"
    if not (shutil.which("c++") and Path(sysconfig.get_path("include"), "Python.h").exists()):
        # TFDV asks for a release that has to be compiled. This one has wheels and the same hashes.
        found["pyfarmhash"] = "pyfarmhash==0.5.1"
    return found


if __name__ == "__main__":
    replaced = substitutions()
    for line in Path(sys.argv[1]).read_text().splitlines():
        print(replaced.get(line.partition("==")[0], line))

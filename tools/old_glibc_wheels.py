"""Makes the two TFX wheels that are built for glibc 2.39 load on glibc 2.34 to 2.38.

Each has one extension module that needs six newer symbols, and each of those has an older
equivalent.
"""

import hashlib
import os
import platform
import struct
import subprocess
import sys
import tempfile
from io import BytesIO
from pathlib import Path

from elftools.elf.elffile import ELFFile

VERSION = "1.21.0"
PUBLISHED_PLATFORM = "manylinux_2_39_x86_64"
ADAPTED_PLATFORM = "manylinux_2_34_x86_64"
PYTHON_TAG = f"cp{sys.version_info.major}{sys.version_info.minor}"

SHA256 = {
    "ml_metadata": {
        "cp311": "ad35b9462ce1971d3ca1bc672c36abf2494a738410fa3ac3519131274ea5ae9b",
        "cp312": "e2b691386fe3419c250c48dbba3f8b29649ae00dc1ba448307aa0929fb815140",
        "cp313": "ced1ded68b7c1a92227337450969476b2159cc647f33f7a7cc62cc074d192722",
    },
    "tensorflow_data_validation": {
        "cp311": "6c148be69ae20c02f58b696efb343c4bb3e923184963f8b793afd0066c8ced9f",
        "cp312": "e9bfef0ee8540458e35d9f6e69db2674afc20629ee872d2800ae93eddb8a3127",
        "cp313": "182f6fe03684139b84cb25119ef27e4c034cb938c8b9795bc8821de6f9120b96",
    },
}

OLDER_NAMES = {
    # C23 only adds 0b literals to these four.
    "__isoc23_strtol": "strtol",
    "__isoc23_strtoll": "strtoll",
    "__isoc23_strtoul": "strtoul",
    "__isoc23_strtoull": "strtoull",
    "__cxa_call_terminate": "_ZSt9terminatev",
}
# Nothing relocates against this one, and neither module uses the standard streams.
UNUSED_SYMBOL = "_ZSt21ios_base_library_initv"
NEWER_VERSIONS = {"GLIBC_2.38", "CXXABI_1.3.15", "GLIBCXX_3.4.32"}

_WEAK_FUNCTION = 0x22
_UNVERSIONED = 1
_WEAK_VERSION_NEED = 2


def host_needs_them() -> bool:
    """Whether this is x86-64 Linux with a glibc that the published wheels refuse."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return False
    library, version = platform.libc_ver()
    if library != "glibc":
        return False
    glibc = tuple(int(part) for part in version.split(".")[:2])
    if glibc < (2, 34):
        raise SystemExit(f"Headrace needs glibc 2.34 or later, and this machine has {version}.")
    return glibc < (2, 39)


def adapted_wheels() -> dict[str, Path]:
    """Returns the wheel of each distribution, and makes those that the user's cache lacks."""
    if PYTHON_TAG not in SHA256["ml_metadata"]:
        raise SystemExit(f"Headrace needs Python 3.11 to 3.13, not {platform.python_version()}.")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headrace" / "wheels"
    cache.mkdir(parents=True, exist_ok=True)
    wheels = {name: cache / _file_name(name, ADAPTED_PLATFORM) for name in SHA256}
    for name, wheel in wheels.items():
        if not wheel.exists():
            print(f"{name} {VERSION} needs glibc 2.39. Adapting it as {wheel}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _adapt(_download(name, Path(scratch))).replace(wheel)
    return wheels


def with_older_symbols(module: bytes) -> bytes:
    """Returns the shared object with the newer symbols pointed at their older equivalents."""
    elf = ELFFile(BytesIO(module))
    edited = bytearray(module)
    symbols, names, versions, needs = (
        elf.get_section_by_name(name)
        for name in (".dynsym", ".dynstr", ".gnu.version", ".gnu.version_r")
    )
    name_table = names.data()
    for index, symbol in enumerate(symbols.iter_symbols()):
        entry = symbols["sh_offset"] + index * symbols["sh_entsize"]
        if symbol.name in OLDER_NAMES:
            older = OLDER_NAMES[symbol.name].encode() + b"\0"
            if older in name_table:
                struct.pack_into("<I", edited, entry, name_table.index(older))
            else:  # It is shorter than the newer name, so it fits in its place.
                struct.pack_into(
                    f"{len(older)}s", edited, names["sh_offset"] + symbol["st_name"], older
                )
        elif symbol.name == UNUSED_SYMBOL:
            edited[entry + 4] = _WEAK_FUNCTION
        else:
            continue
        struct.pack_into("<H", edited, versions["sh_offset"] + 2 * index, _UNVERSIONED)

    library_offset = needs["sh_offset"]
    for library, wanted_versions in needs.iter_versions():
        version_offset = library_offset + library["vn_aux"]
        for version in wanted_versions:
            if version.name in NEWER_VERSIONS:
                struct.pack_into("<H", edited, version_offset + 4, _WEAK_VERSION_NEED)
            version_offset += version["vna_next"]
        library_offset += library["vn_next"]
    return bytes(edited)


def _file_name(name: str, platform_tag: str) -> str:
    return f"{name}-{VERSION}-{PYTHON_TAG}-{PYTHON_TAG}-{platform_tag}.whl"


def _download(name: str, folder: Path) -> Path:
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--platform={PUBLISHED_PLATFORM}"]
    _run_module("pip", "download", *options, f"--dest={folder}", f"{name}=={VERSION}")
    wheel = folder / _file_name(name, PUBLISHED_PLATFORM)
    found, expected = hashlib.sha256(wheel.read_bytes()).hexdigest(), SHA256[name][PYTHON_TAG]
    if found != expected:
        raise SystemExit(f"{wheel.name} has SHA-256 {found}, but {expected} is pinned.")
    return wheel


def _adapt(wheel: Path) -> Path:
    folder = wheel.parent
    _run_module("wheel", "unpack", f"--dest={folder / 'unpacked'}", str(wheel))
    (unpacked,) = (folder / "unpacked").iterdir()
    for module in unpacked.rglob("*.so"):
        module.chmod(0o755)
        module.write_bytes(with_older_symbols(module.read_bytes()))
    (description,) = unpacked.glob("*.dist-info/WHEEL")
    description.write_text(description.read_text().replace(PUBLISHED_PLATFORM, ADAPTED_PLATFORM))
    _run_module("wheel", "pack", f"--dest-dir={folder}", str(unpacked))
    return folder / wheel.name.replace(PUBLISHED_PLATFORM, ADAPTED_PLATFORM)


def _run_module(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=subprocess.DEVNULL)

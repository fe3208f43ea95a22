"""Validates the URL in `data.database`. No message repeats it, as it may hold a password."""

import re
from typing import Annotated
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, ValidationInfo

from headrace_common.base_models import from_config_folder

DATA_PASSWORD_VARIABLE = "HEADRACE_DATABASE_PASSWORD"
_FILE = re.compile(r"(sqlite|duckdb):///(.+)", re.DOTALL)
_PASSWORD = re.compile(r"://[^/@:]*:.*@|[?&]password=", re.DOTALL)


def has_password(url: str) -> bool:
    return bool(_PASSWORD.search(url)) and not _FILE.match(url)


def file_of(url: str | None) -> str | None:
    found = _FILE.fullmatch(url or "")
    return found[2] if found else None


def _checked(url: str, info: ValidationInfo) -> str:
    if found := _FILE.fullmatch(url):
        return f"{found[1]}:///{from_config_folder(found[2], info)}"
    # A URL whose password comes from a variable stays unexpanded until it is used.
    if re.fullmatch(r"\$\{\w+(:-[^}]*)?\}", url) and not has_password(url):
        return url
    bare = re.sub(r":\$\{\w+\}@", "@", re.sub(r"password=\$\{\w+\}", "", url))
    if has_password(bare):
        raise ValueError(f"take the password out, and put it in ${DATA_PASSWORD_VARIABLE}")
    parts = urlsplit(re.sub(r"\$\{[^}]*\}", "1", bare))
    if parts.scheme in ("postgresql", "postgres"):
        return url
    if parts.scheme == "bigquery" and parts.netloc and set(parse_qs(parts.query)) <= {"location"}:
        return url
    raise ValueError(
        "expected postgresql://user@host/database, sqlite:///file, duckdb:///file "
        "or bigquery://project"
    )


DataUrl = Annotated[str, AfterValidator(_checked)]

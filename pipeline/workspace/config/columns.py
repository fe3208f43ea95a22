"""The error for a setting that names a column which the data lacks."""

from headrace_common.errors import SettingError, suggestion


def unknown_column(key: str, name: str, columns: list[str], where: str) -> SettingError:
    return SettingError(key, f'there is no column "{name}" in {where}. {suggestion(name, columns)}')

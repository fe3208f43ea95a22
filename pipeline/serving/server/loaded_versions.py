"""Keeps the newest version that loads in memory, and a few that requests name by number."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from pipeline.registry.versions import Registry, Version
from pipeline.serving.server.servable import Observers, Servable

_MOST_LOADED = 3
_SECONDS_BEFORE_RETRY = 10


class OneVersion:
    """Stands in for the registry when the server is given a version's folder."""

    def __init__(self, version: Version) -> None:
        self._version, self.folder = version, version.folder

    def versions(self) -> list[Version]:
        return [self._version]

    def latest(self) -> None:
        return None

    def highest_number(self) -> int:
        return self._version.number


class LoadedVersions:
    def __init__(
        self,
        registry: Registry | OneVersion,
        announce: Callable[[str], None],
        observers: Observers,
        accept_data: bool = False,
    ) -> None:
        self._observers, self._accept_data = observers, accept_data
        self._registry, self._announce = registry, announce
        self._loading = threading.Lock()
        self._next_try: dict[str, float] = {}
        self.loaded: dict[int, Servable] = {}
        self.failures: dict[int, str] = {}
        self.current: Servable | None = None

    def refresh(self) -> None:
        """Switches to the newest version that loads. The old one serves until that is warm."""
        self._take_the_newest()
        self._observers.metrics.version.set(self.current.number if self.current else 0)
        self._observers.metrics.failed.set(len(self.failures))

    def _take_the_newest(self) -> None:
        for version in self._newest_first():
            if self._would_fall_back_to(version):
                return
            if servable := self._load(version):
                earlier, self.current = self.current, servable
                if earlier and earlier is not servable:
                    self._announce(f"Now serving version {servable.number}.")
                    self._drop(earlier)
                return

    def _newest_first(self) -> Iterator[Version]:
        """Yields the newest version, and then the earlier ones that no rollback has withdrawn."""
        versions = self._registry.versions()
        yield from versions[-1:]
        latest = self._registry.latest()
        withdrawn = latest.withdrawn if latest else []
        yield from (own for own in reversed(versions[:-1]) if own.fingerprint not in withdrawn)

    def pinned(self, number: int) -> Servable | None:
        found = (version for version in self._registry.versions() if version.number == number)
        return next(map(self._load, found), None)

    def _would_fall_back_to(self, version: Version) -> bool:
        """Returns whether `version` is the newest only because the served one's folder is lost.

        The server must not switch to it, because it may be a model that was withdrawn.
        """
        current = self.current.number if self.current else 0
        return version.number < current and current <= self._registry.highest_number()

    def _load(self, version: Version) -> Servable | None:
        with self._loading:
            known = self.loaded.get(version.number)
            if known and (known.identity == version.identity or not version.record):
                return known
            if time.monotonic() < self._next_try.get(version.identity, 0):
                return None
            try:
                servable = Servable(version, self._observers, self._accept_data)
            except Exception as error:
                logging.exception("Version %s does not load", version.number)
                cause = (str(error).strip() or repr(error)).splitlines()[0]
                if version.number not in self.failures:
                    self._announce(f"Version {version.number} does not load: {cause}")
                self.failures = {**self.failures, version.number: cause}
                self._next_try[version.identity] = time.monotonic() + _SECONDS_BEFORE_RETRY
                return None
            self.failures = {n: cause for n, cause in self.failures.items() if n != version.number}
            spare = [other for other in self.loaded.values() if other is not self.current]
            self.loaded = {**self.loaded, version.number: servable}
        if len(self.loaded) > _MOST_LOADED:
            self._drop(spare[0])
        return servable

    def _drop(self, servable: Servable) -> None:
        """Unloads a version. Requests that are using it still finish."""
        with self._loading:
            self.loaded = {n: other for n, other in self.loaded.items() if other is not servable}
        servable.close()

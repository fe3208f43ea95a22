"""Shows progress in Jupyter: a line for each stage, and a progress bar under them."""

import html
import io
import sys
import time
from typing import Any

from headrace_common.locations import with_urls
from pipeline.project.display import Display

_SECONDS_BETWEEN_UPDATES = 0.25


def display_here(quiet: bool) -> Display:
    if quiet:
        return Display(io.StringIO())
    ipython = sys.modules.get("IPython")
    is_notebook = ipython and hasattr(ipython.get_ipython(), "kernel")
    return NotebookDisplay() if is_notebook else Display(sys.stderr)


class NotebookDisplay(Display):
    """Keeps one output of the cell up to date."""

    def __init__(self) -> None:
        super().__init__(io.StringIO())
        self._lines: list[str] = []
        self._output: Any = None
        self._updated = 0.0

    def say(self, text: str) -> None:
        self._lines.append(with_urls(text))
        self._show()

    def stage_started(self, name: str) -> None:
        super().stage_started(name)
        self._show(f"  {html.escape(name):<16}<progress></progress>")

    def advanced(self, done: int, total: int | None, detail: str) -> None:
        self._say_notes()
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            amount = f' value="{done}" max="{total}"' if total else ""
            stage, detail = html.escape(self._stage), html.escape(detail)
            self._show(f"  {stage:<16}<progress{amount}></progress>   {detail}")

    def clear(self) -> None:
        super().clear()
        if self._output:
            self._show()

    def _show(self, bar: str = "") -> None:
        from IPython.display import display

        text = "\n".join(self._lines)
        content = {"text/plain": text, "text/html": f"<pre>{html.escape(text)}\n{bar}</pre>"}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = display(content, raw=True, display_id=True)
        self._updated = time.monotonic()

"""Predicts with a log and monitors, for a project whose config has no `monitor` block."""

import shutil

from headrace_common.progress import watched_by
from pipeline.project import monitoring, predicting
from pipeline.workspace.config.loader import load
from tests.support import Notes


class Watched:
    """Starts with an empty log."""

    def __init__(self, project, *overrides):
        self.root, self._loaded = project.root, load(project.path, ["monitor.id=file", *overrides])
        shutil.rmtree(self.root.predictions, ignore_errors=True)

    def predict(self, source, output, **options):
        """Returns the notes."""
        with watched_by(notes := Notes()):
            predicting.predict(self._loaded, str(source), str(output), **options)
        return str(notes)

    def monitor(self, labels=None):
        return monitoring.monitor(self._loaded, labels and str(labels), act=False)

    def report(self):
        return (self.root.monitoring / "report.html").read_text()

"""Small data with several labels or with tags, and a way to read it without a pipeline."""

import numpy as np
import pandas as pd

from pipeline.data.examples.labels import notes_on_unlabelled, summarise_label
from pipeline.data.examples.part_writer import PartSpec, write_parts
from pipeline.data.examples.parts import read_part
from pipeline.data.kinds import source_for, survey
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.root import Root
from trainer_module.task_settings import Needs

TAGS = ["billing", "card lost", "login", "men's", "refund"]


def tag_lists(rows=300, tags=TAGS, share=0.3):
    has = np.random.default_rng(0).random((rows, len(tags))) < share
    return [[tag for tag, is_on in zip(tags, own, strict=True) if is_on] for own in has]


def table_with(**labels):
    """Returns these labels beside two features that tell nothing about them."""
    table = pd.DataFrame(labels)
    features = np.random.default_rng(1).normal(size=(2, len(table))).round(5)
    return table.assign(a=features[0], b=features[1])


class Read:
    """Surveys data and writes its parts, as ExampleGen does."""

    def __init__(self, folder, table=None, live=None, accept_data=False, kind="table", **data):
        if table is not None:
            table.to_csv(folder / "data.csv", index=False)
        place = {} if "query" in data else {"path": str(folder / data.pop("path", "data.csv"))}
        self.folder = folder
        self.source = source_for(Data(**{"label": "y", **place, **data}), Needs(kind=kind))
        self.survey = survey(self.source, Root(folder / "root"), live, None, accept_data)
        self.layout = self.survey.layout

    def cells(self, name="y"):
        chunks = self.source.read(self.survey.files, self.layout)
        return [cell for chunk in chunks for cell in chunk.rows[name].to_pylist()]

    def written(self):
        """Returns the label's summary, the notes on rows without one, and the part."""
        layout, folder = self.source.settle(self.survey).layout, self.folder / "part"
        write_parts([PartSpec(self.source, tuple(self.survey.files), {}, layout, folder)])
        part = read_part(folder)
        return summarise_label(layout, [("data", part)]), notes_on_unlabelled(layout, [part]), part

"""What openpyxl's streaming reader does not tell of a sheet: merged cells, and absent values."""

import re
import zipfile
from dataclasses import dataclass, field
from functools import partial
from typing import Self
from xml.etree import ElementTree

from openpyxl.reader.workbook import WorkbookParser
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange

_WORKBOOK = "xl/workbook.xml"
_WORTH_PARSING = re.compile(rb"[<:](?:f[ >/]|mergeCell )")


@dataclass
class Markup:
    merged: list[CellRange] = field(default_factory=list)
    uncomputed: set[tuple[int, int]] = field(default_factory=set)
    """The row and column, from 1, of each formula that has no value."""

    @classmethod
    def of(cls, archive: zipfile.ZipFile, title: str) -> Self:
        parser = WorkbookParser(archive, _WORKBOOK)
        parser.parse()
        member = next(part.target for sheet, part in parser.find_sheets() if sheet.name == title)
        with archive.open(member) as file:
            if not any(map(_WORTH_PARSING.search, iter(partial(file.read, 2**23), b""))):
                return cls()
        found, results = cls(), dict[tuple[int, int], str | None]()
        with archive.open(member) as file:
            for _, element in ElementTree.iterparse(file):
                tag = element.tag.rpartition("}")[2]
                if tag == "mergeCell":
                    found.merged.append(CellRange(element.get("ref")))
                elif tag == "c" and element.find("{*}f") is not None and element.get("r"):
                    # A formula whose result is text may well give an empty one.
                    value = element.findtext("{*}v") or ("" if element.get("t") == "str" else None)
                    results[coordinate_to_tuple(element.get("r"))] = value
                elif tag == "row":
                    element.clear()
        # XlsxWriter stores 0 for every formula, and asks Excel to compute them.
        is_deferred = b'fullCalcOnLoad="1"' in archive.read(_WORKBOOK)
        are_placeholders = is_deferred and set(results.values()) == {"0"}
        found.uncomputed = {at for at, v in results.items() if v is None or are_placeholders}
        return found

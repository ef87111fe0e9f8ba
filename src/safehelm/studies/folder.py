"""The study folder. A cell is finished when its file or run folder has been moved into place."""

import contextlib
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from safehelm.core.errors import InputError
from safehelm.core.files import as_cell, holds_nothing, replacing
from safehelm.core.plain_data import Data
from safehelm.runs.folder import RunFolder
from safehelm.studies import work
from safehelm.studies.cells import Cell, Files
from safehelm.studies.summary import summarised, tidy

FORMAT = 1


def _read_cell_rows(path: Path) -> list[Data]:
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        rows = json.loads(path.read_bytes())
        if rows and all(row.keys() >= {"metric", "mean", "low", "high"} for row in rows):
            return rows
    raise InputError(f"{path} is damaged; run the study again to replace it")


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._record = path, path / "study.json"

    def exists(self) -> bool:
        return self._record.is_file()

    def record(self) -> Data:
        try:
            record = json.loads(self._record.read_bytes())
            stored_format = record["safehelm_study_format"]
        except OSError, ValueError, LookupError, TypeError:
            raise InputError(f"{self._record} is damaged, or was not written by safehelm") from None
        if stored_format != FORMAT:
            raise InputError(
                f"{self.path} has study format {stored_format}; this safehelm reads only {FORMAT}"
            )
        return record

    def check_for(self, name: str) -> None:
        if self.exists() and (held := self.record()["name"]) != name:
            raise InputError(f"{self.path} holds the study {held!r}; choose another --out")
        if not (self.exists() or holds_nothing(self.path)):
            raise InputError(f"{self.path} exists and is not an empty folder; choose another --out")

    def begin(self, facts: Data, cells: Sequence[Cell]) -> None:
        listed = [
            {"kind": cell.kind, "labels": cell.labels, "place": self._place(cell)} for cell in cells
        ]
        with replacing(self._record) as file:
            json.dump({"safehelm_study_format": FORMAT} | facts | {"cells": listed}, file, indent=1)
        (self.path / "cells").mkdir(exist_ok=True)

    @staticmethod
    def _place(cell: Cell) -> str:
        return cell.place if cell.kind == "train" else f"cells/{cell.key}.json"

    def finished(self, cell: Cell) -> bool:
        """Whether its result is stored and intact. A damaged one is computed again."""
        path = self.path / self._place(cell)
        try:
            RunFolder(path).verify() if cell.kind == "train" else _read_cell_rows(path)
        except InputError, OSError:
            return False
        return True

    def run_of(self, cell: Cell) -> Files:
        """The files of the training that a test needs."""
        return work.pack(self.path / cell.target.place) if isinstance(cell.target, Cell) else {}

    def keep(self, cell: Cell, files: Files) -> None:
        path = self.path / self._place(cell)
        if cell.kind != "train":
            with replacing(path, "wb") as file:
                file.write(files[work.RESULT])
            return
        draft = self.path / ".run.part"
        shutil.rmtree(draft, ignore_errors=True)
        work.unpack(files, draft)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():  # a damaged run, beside which a user may have put other files
            shutil.copytree(draft, path, dirs_exist_ok=True)
            shutil.rmtree(draft)
        else:
            draft.replace(path)

    def results(self) -> pd.DataFrame:
        return tidy(self.read_rows())

    def read_rows(self) -> list[Data]:
        """The labelled rows of the finished tests that the study lists now."""
        rows: list[Data] = []
        for cell in self.record()["cells"]:
            if cell["kind"] != "train" and (path := self.path / cell["place"]).exists():
                rows += [cell["labels"] | row for row in _read_cell_rows(path)]
        return rows

    def failures(self) -> list[Data]:
        return self.record().get("failures", [])

    def conclude(self, failures: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """Write the tables anew, and return the summary."""
        record, results = self.record() | {"failures": failures}, self.results()
        with replacing(self._record) as file:
            json.dump(record, file, indent=1)
        tables = {"results": results, "summary": summarised(results)}
        tables["failures"] = pd.DataFrame(failures, columns=["cell", "error"])
        for name, table in tables.items():
            with replacing(self.path / f"{name}.csv") as file:
                texts = table.select_dtypes(exclude="number").map(as_cell)
                table.assign(**texts).rename(columns=as_cell).to_csv(file, index=False)
        return tables["summary"]

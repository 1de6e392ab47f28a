"""Makes every cell of every text notebook a test, and gives the doctests their imports."""

from pathlib import Path

import jupytext
import matplotlib
import pytest
import torch
from nbval.plugin import IPyNbFile

import nflib

matplotlib.use("agg")  # tests open no windows
NOTEBOOKS = Path(__file__).parent / "notebooks"


class TextNotebook(IPyNbFile):
    """nbval reads only .ipynb, so it gets a converted copy while it collects the cells."""

    def collect(self):
        source = self.path
        self.path = self.config.cache.mkdir("notebooks") / f"{source.stem}.ipynb"
        jupytext.write(jupytext.read(source), self.path)
        try:
            cells = list(super().collect())
        finally:
            self.path = source
        for cell in cells:
            cell.path = source
        return cells


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path, parent):
    collectors = yield
    if file_path.parent == NOTEBOOKS and file_path.suffix == ".py":
        return [TextNotebook.from_parent(parent, path=file_path)]  # and never import it
    return collectors


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    doctest_namespace.update(torch=torch, nflib=nflib)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def validating():
    """Compiling, or importing zuko, switches off torch's argument validation for the whole process."""
    torch.distributions.Distribution.set_default_validate_args(True)

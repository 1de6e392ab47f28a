"""Chapter 9 promises to run on a reader's own table."""

from pathlib import Path

import jupytext
import nbclient
import numpy as np
import pandas as pd

CHAPTER = Path(__file__).parents[2] / "notebooks" / "09_your_data.py"
SETTINGS = """
PATH, COLUMNS, GIVEN = "own.csv", ["income $", "âge"], "âge"
BOUNDS = {"income $": (0, None)}
"""


def test_the_chapter_runs_on_two_columns_of_a_few_dozen_rows(tmp_path):
    random = np.random.default_rng(0)
    income = random.lognormal(10, 1, 48)
    table = pd.DataFrame({"income $": income, "âge": random.normal(4 * np.log(income), 6)})
    table.round().to_csv(tmp_path / "own.csv", index=False)

    chapter = jupytext.read(CHAPTER)
    (settings,) = (cell for cell in chapter.cells if cell.source.startswith("PATH = "))
    settings.source += SETTINGS
    nbclient.execute(chapter, cwd=tmp_path)
    printed = "".join(out.get("text", "") for c in chapter.cells for out in c.get("outputs", []))
    assert "48 complete rows" in printed

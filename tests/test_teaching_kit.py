"""The handouts, the decks and the PDF's preparation. `make pdf` itself needs TeX, and is not run."""

import copy
import importlib
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import nbclient
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1] / "book")
    build, handouts, pdf, slides = map(
        importlib.import_module, ["build", "handouts", "pdf", "slides"]
    )

every_chapter = pytest.mark.parametrize("chapter", build.chapters(), ids=lambda path: path.stem)

# How far the current slide spills, and how large its picture is beside its size in the book.
MEASURE = """() => {
    const slide = document.querySelector("section.current");
    const shown = [...slide.querySelectorAll("img")].filter(image => image.checkVisibility());
    return {
        spill: Math.max(slide.scrollHeight - slide.clientHeight, slide.scrollWidth - slide.clientWidth),
        scales: shown.map(image => Math.min(
            image.offsetWidth, image.offsetHeight * image.naturalWidth / image.naturalHeight
        ) / image.getAttribute("width")),
    };
}"""


def undefined_names(notebook):
    source = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "--quiet", "-"]
    result = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    assert not result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def handout_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handouts")
    handouts.main(folder)
    return folder


@pytest.fixture(scope="module")
def decks(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    slides.main(folder)
    return folder


@every_chapter
def test_a_handout_has_the_exercises_and_no_solution(handout_folder, chapter):
    handout = nbformat.read(handout_folder / f"{chapter.stem}.ipynb", as_version=4)
    nbformat.validate(handout)
    text, source = "\n".join(cell.source for cell in handout.cells), chapter.read_text("utf-8")
    assert not re.search(r"<summary>Solution|course\.verify|(def|class) \w+(_s|S)olution", text)
    for mark in ["### Exercise", "course.check("]:
        assert text.count(mark) == source.count(mark) > 0
    assert not undefined_names(handout)


def test_a_name_that_only_a_solution_defines_is_noticed(tmp_path):
    chapter = tmp_path / "01_leaky.py"
    chapter.write_text('# %% tags=["solution"]\nsecret = 1\n\n# %%\nprint(secret)\n')
    assert not undefined_names(jupytext.read(chapter))
    assert "secret" in undefined_names(handouts.handout(chapter))


def test_a_handout_runs(handout_folder):
    handout = nbformat.read(handout_folder / "03_stacking.ipynb", as_version=4)
    nbclient.execute(handout, cwd=handout_folder)
    printed = "".join(out.get("text", "") for c in handout.cells for out in c.get("outputs", []))
    assert "Exercise 3.1: not attempted" in printed


@pytest.fixture
def random_notebook(monkeypatch, tmp_path):
    for name in ("STAGE", "CACHE", "TESTED"):
        monkeypatch.setattr(build, name, tmp_path / name)
    notebook = build.read_chapter(build.chapters()[0])
    notebook.cells = [new_code_cell("import uuid; print(uuid.uuid4())")]
    return notebook


def test_a_notebook_runs_only_once(random_notebook):
    first, second = (build.with_outputs(random_notebook, "a").cells[0].outputs for _ in range(2))
    assert first and first == second


@pytest.mark.parametrize("change", ["nothing", "library", "cell"])
def test_outputs_from_the_tests_are_used_only_while_they_are_current(random_notebook, change):
    tested = copy.deepcopy(random_notebook)
    tested.cells[0].outputs = [new_output("stream", text="from the tests")]
    build.keep_tested(tested, "a", "older" if change == "library" else build.library_version())
    random_notebook.cells[0].source += "; pass" * (change == "cell")
    text = build.with_outputs(random_notebook, "a").cells[0].outputs[0].text
    assert (text == "from the tests") == (change == "nothing")


@pytest.mark.parametrize("chapter", slides.PART_ONE, ids=lambda path: path.stem)
def test_deck(decks, visit, chapter):
    with visit(decks, f"{chapter.stem}.html") as page:
        page.evaluate("MathJax.startup.promise")
        assert page.locator(".math mjx-container").count() == page.locator(".math").count() > 10
        # MathJax draws an unknown command in red, and does not call it an error.
        assert page.locator("[data-mjx-error], mjx-container [fill=red]").count() == 0
        assert "$" not in page.locator("main").text_content()

        count = chapter.read_text("utf-8").count('"slide_type": "slide"')
        for width, height in [(1280, 720), (1024, 768)]:
            page.set_viewport_size({"width": width, "height": height})
            page.keyboard.press("Home")
            for number in range(1, count + 1):
                assert page.locator("footer output").text_content() == f"{number} / {count}"
                measured = page.evaluate(MEASURE)
                assert measured["spill"] == 0, f"slide {number} spills at {width}x{height}"
                assert all(s >= 1 for s in measured["scales"]), f"slide {number} shrinks a figure"
                page.keyboard.press("ArrowRight")

        number = page.evaluate("[...slides].findIndex(slide => slide.querySelector('input')) + 1")
        page.goto(page.url.partition("#")[0] + f"#{number}")
        shown = page.locator("img:visible")
        page.locator("input:visible").fill("0")
        before = shown.get_attribute("src")
        page.keyboard.press("ArrowUp")
        assert shown.count() == 1 and shown.get_attribute("src") != before
        page.keyboard.press("ArrowLeft")  # turns the page although the slider has the focus
        expect(page.locator("footer output")).to_have_text(f"{number - 1} / {count}")


def test_an_answer_on_a_slide_stays_folded(visit, tmp_path):
    source = "# Why?\n\n<details><summary>Answer</summary>\n\nSince $x < 1$.\n\n</details>"
    cell = new_markdown_cell(source, metadata={"slideshow": {"slide_type": "slide"}})
    (tmp_path / "deck.html").write_text(slides.deck(new_notebook(cells=[cell])), "utf-8")
    with visit(tmp_path, "deck.html") as page:
        expect(page.locator("details p")).to_be_hidden()
        page.locator("summary").click()
        expect(page.locator("details mjx-container")).to_be_visible()


@every_chapter
def test_every_folded_text_is_printed_under_its_label(chapter):
    text = "\n".join(cell.source for cell in build.read_chapter(chapter).cells)
    printed = pdf.unfold(text)
    assert "details>" not in printed
    assert printed.count("{admonition} Solution") == text.count("<summary>Solution") > 0


def test_missing_tex_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"(?s)not found: xelatex.*apt-get install texlive-xetex"):
        pdf.main()


def test_flaws_in_the_tex_log_are_reported():
    wide, glyph = r"Overfull \hbox (31.5pt too wide) at line 9", "Missing character: There is no ₁"
    log = "\n".join([r"Overfull \hbox (0.4pt too wide) at line 2", wide, glyph])
    assert pdf.flaws(log) == [wide, glyph]

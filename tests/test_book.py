"""The built book, as a reader's browser sees it."""

import json
import runpy
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

import nflib

BOOK = runpy.run_path(Path(__file__).parents[1] / "book" / "build.py")
CHAPTERS = [path.stem for path in BOOK["chapters"]()]
MANUAL = sorted(path.stem for path in (BOOK["ROOT"] / "book").glob("*.md"))


@pytest.fixture(scope="module")
def site(browser):
    BOOK["build"]()
    return BOOK["HTML"]


def assert_maths_is_typeset(page):
    formulas = page.locator("article .math").count()
    expect(page.locator("article .math mjx-container")).to_have_count(formulas, timeout=30_000)
    assert page.locator("mjx-merror").count() == 0
    prose = page.evaluate(
        """() => {
            const article = document.querySelector("article").cloneNode(true);
            article.querySelectorAll("pre, code, .math").forEach(node => node.remove());
            return article.textContent;
        }"""
    )
    assert "$" not in prose


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_chapter(site, visit, chapter):
    with visit(site, f"notebooks/{chapter}.html") as page:
        assert page.locator("article .math").count() > 10
        assert_maths_is_typeset(page)
        assert page.locator("article img:not([alt]), article img[alt='']").count() == 0

        slider = page.locator(".nf-slider").first
        shown, control = slider.locator("img:visible"), slider.locator("input")
        control.fill("0")
        before = shown.get_attribute("src")
        control.press("ArrowRight")
        assert shown.count() == 1 and shown.get_attribute("src") != before

        solution = page.locator("details", has=page.locator("summary", has_text="Solution")).first
        expect(solution.locator("p").first).to_be_hidden()
        solution.locator("summary").click()
        expect(solution.locator("p").first).to_be_visible()

        link = page.locator("a.btn-download-source-button").get_attribute("href")
        download = page.request.get(page.url.rpartition("/")[0] + "/" + link)
        assert link.endswith(".ipynb")
        nbformat.validate(json.loads(download.body()))
        assert "pip install" in download.text()


@pytest.mark.parametrize("name", MANUAL + [f"notebooks/{chapter}" for chapter in CHAPTERS])
def test_page_is_light_and_fits_a_phone(site, visit, name):
    assert (site / f"{name}.html").stat().st_size < 3e6  # its figures are inside it
    with visit(site, f"{name}.html", viewport={"width": 360, "height": 740}) as page:
        assert_maths_is_typeset(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("name", MANUAL)
def test_manual_page_in_the_dark_theme(site, visit, name):
    with visit(site, f"{name}.html", color_scheme="dark") as page:
        assert_maths_is_typeset(page)
        assert page.locator("html").get_attribute("data-theme") == "dark"


def test_search_finds_a_chapter(site, visit):
    with visit(site, "search.html?q=planar") as page:
        expect(page.locator("#search-results a[href*='05_forward']").first).to_be_visible()


def test_no_internal_link_is_broken(site):
    paths = [site / f"{name}.html" for name in MANUAL] + list(site.glob("notebooks/*.html"))
    pages = {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in paths}
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    broken = []
    for path, page in pages.items():
        for link in (urlsplit(tag["href"]) for tag in page.select("a[href]")):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            no_anchor = (
                link.fragment
                and target in anchors
                and unquote(link.fragment) not in anchors[target]
            )
            if not link.scheme and (not target.exists() or no_anchor):
                broken.append((path.name, link.geturl()))
    assert not broken


def test_the_api_page_has_every_public_name(site):
    page = (site / "api.html").read_text("utf-8")
    assert [name for name in nflib.__all__ if f'id="nflib.{name}"' not in page] == []

"""The report as a browser shows it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import archloom
from archloom.networks.families import read_architecture
from archloom.records.result import Result
from archloom.reports.diagrams import diagram
from tests.fixtures.release_0_4 import stored_run
from tests.making import striped_images, write_folder

NAMES = ['<img src=x onerror="a()">', "$\\frac{$ & 猫", "--><script>a()"]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def awkward_run(quick, tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("awkward"), list(striped_images(20).values())
    write_folder(folder / "data/train", dict(zip(NAMES, images, strict=True)))
    tested = list(striped_images(4, seed=1).values())
    write_folder(folder / "data/test", {NAMES[0]: tested[0] + tested[1], NAMES[2]: tested[2]})
    (folder / "data/train" / NAMES[0] / "<b>.png").write_text("")
    archloom.search(folder / "data", out=folder / "run", **quick)
    return folder / "run"


def check_page(page, result):
    tags = [tag for tag, _ in page.elements]
    assert not {"script", "link", "iframe"} & set(tags)
    assert not any("onerror" in attributes for _, attributes in page.elements)
    links = [value for _, each in page.elements for name, value in each.items() if name.endswith(("src", "href"))]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert tags.count("img") == round(result.test.images * (1 - result.test_accuracy)) > 0
    assert tags.count("svg") >= 4
    assert set(NAMES) <= set(page.texts)
    assert any("<b>.png" in text for text in page.texts)
    assert f"{result.test_accuracy:.2%} " in page.texts


@pytest.mark.slow
def test_the_page_stands_alone_and_names_stay_text(awkward_run):
    check_page(Page((awkward_run / "report.html").read_text()), Result.read(awkward_run / "result.json"))


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
@pytest.mark.slow
def test_a_browser_reads_it_the_same_way(awkward_run, tmp_path):
    options = [*QUIET.split(), "--disable-component-update", f"--user-data-dir={tmp_path}", "--dump-dom"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run([BROWSER, *options, (awkward_run / "report.html").as_uri()], capture_output=True, check=True)
    check_page(Page(shown.stdout.decode()), Result.read(awkward_run / "result.json"))


def test_a_run_of_format_1_gets_today_s_report(tmp_path):
    run = shutil.copytree(stored_run("assembly"), tmp_path / "run")
    assert "stitch" in Page(archloom.report(run).read_text()).texts


@pytest.mark.parametrize(
    ("name", "text"),
    [("darts", "normal"), ("nb201", "cell"), ("mobile", "block 0 expansion"), ("cnn", "node that reads")],
)
def test_every_family_has_a_diagram(name, text):
    assert text in Page(diagram(read_architecture(stored_run(name) / "architecture.json"))[1]).texts

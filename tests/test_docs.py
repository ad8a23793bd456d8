"""The commands of the README and the first pages run as they are written, and every link leads somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import archloom
from archloom.cli.app import app
from archloom.methods.assemble import zoo as zoo_module
from archloom.stages import lineup, teachers

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture
def newcomer(stripes, zoo, tmp_path, monkeypatch, ticking):
    """A folder with photos, miniature donors in place of the hub's, and minutes that last a few dozen steps."""
    shutil.copytree(stripes, tmp_path / "photos")
    shutil.copy(stripes / "down/0.png", tmp_path / "some.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(zoo_module, "DEFAULT_ZOO", {zoo[0]: 0})
    monkeypatch.setattr(teachers, "DEFAULT_TEACHERS", {})
    ticking.tick = 4


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.usefixtures("newcomer")
@pytest.mark.parametrize("page", ["README.md", "docs/start.md"])
@pytest.mark.slow
def test_the_shell_commands_run(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("archloom ")]
    ended = [CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False) for line in lines]
    assert [each.exit_code for each in ended] == [0] * len(lines)
    assert any("some.jpg,down," in each.stdout for each in ended)


@pytest.mark.usefixtures("newcomer")
@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/spaces.md"])
@pytest.mark.slow
def test_the_python_runs(page):
    for block in blocks(page, "python"):
        exec(block, {})
    assert Path("run/model.onnx").is_file()


def test_the_example_of_a_stage_adds_a_child_to_the_race(stripes, tmp_path, monkeypatch):
    exec(blocks("docs/architecture.md", "python")[0], defined := {})

    def with_the_stage(learner, usual=lineup.image_stages):
        propose, *rest = usual(learner)
        return [propose, defined["Downsize"](learner), *rest]

    monkeypatch.setattr(lineup, "image_stages", with_the_stage)
    options = {"method": "relational", "relational": {"candidates": 1}, "budget": archloom.Budget(macs="300k")}
    first, *_, child = archloom.search(stripes, out=tmp_path, epochs=1, **options).candidates
    assert (child.size, bool(first.race), bool(child.race)) == (first.size * 3 // 4, True, True)


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert target.suffix != ".md" or anchor in anchors(target), f"{page.name}: {path}#{anchor}"

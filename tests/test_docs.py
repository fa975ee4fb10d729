"""The manual's examples run, and its pages cover the product."""

import re
from pathlib import Path

import pytest

import marfield as mf
from marfield.gallery import ENTRIES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    assert names["mf"] is mf


def test_every_public_name_is_in_the_reference():
    listed = re.findall(
        r"^::: marfield\.(?:learn\.)?(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M
    )
    assert {*mf.__all__, *mf.learn.__all__} - {"learn"} == set(listed)


def test_the_table_of_methods_names_real_functions_and_every_gallery_entry():
    text = (ROOT / "docs/methods.md").read_text("utf-8")
    for path in re.findall(r"`mf\.([\w.]+)", text):
        owner = mf
        for name in path.split("."):
            owner = getattr(owner, name)
    assert [entry.name for entry in ENTRIES if f"`{entry.name}`" not in text] == []

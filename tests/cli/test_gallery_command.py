import pkgutil
import re

import pytest
from matplotlib.image import imread

from marfield import gallery
from marfield.gallery.page import Page

NAMES = [entry.name for entry in gallery.ENTRIES]


@pytest.mark.parametrize("name", NAMES)
def test_entry_prints_numbers_and_draws(name, run, tmp_path):
    printed = run("gallery", name, "--small", "-o", "new/figures").out
    numbers = "\n".join(line for line in printed.splitlines() if not line.startswith("Wrote "))
    assert re.search(r"\d", numbers) and not re.search(r"\bnan\b", numbers)
    figures = list((tmp_path / "new/figures").iterdir())
    assert figures
    for figure in figures:
        assert figure.name.startswith(f"{name}-") and figure.name in printed
        assert imread(figure).std() > 0.01


def test_without_a_name_it_lists_every_entry(run, tmp_path):
    assert [line.split()[0] for line in run("gallery").out.splitlines()] == NAMES
    modules = {module.name for module in pkgutil.iter_modules(gallery.__path__)}
    assert {name.replace("-", "_") for name in NAMES} <= modules
    assert not list(tmp_path.iterdir())


def test_an_unknown_name_is_refused(refused):
    assert "no entry 'nothing'" in refused("gallery", "nothing")


def test_tables_align_measured_and_published_numbers(tmp_path):
    lines = []
    page = Page("entry", tmp_path, "small", None, None, lines.append)
    page.compare("Steps", [("One\ttree", 1 / 3, 143.07), ("Nodes", 3_000_000, None)])
    assert lines == [
        "Steps      Measured  Published",
        "One tree    0.33333     143.07",
        "Nodes     3,000,000          -",
        "",
    ]


def test_a_figure_never_replaces_the_input(tmp_path):
    given = tmp_path / "entry-view.png"
    given.write_text("data")
    page = Page("entry", tmp_path, "small", given, None, print)
    with pytest.raises(ValueError, match="also an input"):
        page.images("view", {"Field": [[0, 1], [1, 0]]})
    page.images("other", {"Field": [[0, 1], [1, 0]]})
    assert given.read_text() == "data" and imread(tmp_path / "entry-other.png").std() > 0.01


def test_logarithmic_ticks_are_plain_text(tmp_path):
    with Page("entry", tmp_path, "small", None, None, print).figure("view") as axes:
        axes.semilogy([1e-3, 1], label="$ a user's $name")
        axes.legend()
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert "1" in labels and not any("$" in label for label in labels)

from types import SimpleNamespace

import numpy as np
import oracle
import pytest

from marfield.cli import large_krige, main
from marfield.kriging.large import parts, points, pyramid, sample


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Cut inputs of a size that dense algebra can check as if they were large."""
    monkeypatch.setattr(parts, "PART_SIDE", 24)
    monkeypatch.setattr(parts, "LARGEST_WHOLE", 2500)
    monkeypatch.setattr(large_krige, "LARGEST_WHOLE", 2500)
    monkeypatch.setattr(points, "PART_POINTS", 700)
    monkeypatch.setattr(pyramid, "_FEWEST", 700)
    monkeypatch.setattr(sample, "_WINDOW_DATA", 60)
    monkeypatch.setattr(sample, "_SPREAD_DATA", 200)


@pytest.fixture(scope="session")
def scene():
    """A raster whose hole is wider than a part, and its exact estimate."""
    shape, kernel = (64, 76), oracle.matern(30.0, 0.5)
    cells = oracle.cells(shape)
    seen = ~oracle.clouds(shape, 0.15).ravel() & (np.hypot(*(cells - 35).T) > 18)
    values = np.full(seen.size, np.nan)
    values[seen] = 5 + oracle.draw(kernel, cells[seen], 0.01)
    exact = oracle.krige(kernel, cells[seen], values[seen], cells, 0.01)
    values.flags.writeable = False
    return SimpleNamespace(values=values.reshape(shape), cells=cells, seen=seen, exact=exact)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command line in an empty folder, check its exit status, and return what it said."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        said = capsys.readouterr().err
        assert stop.value.code == status, said
        return said

    return command

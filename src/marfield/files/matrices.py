"""Sparse matrices and graphs: Matrix Market, SciPy's ``.npz``, and INLA's neighbour lists."""

import io
import itertools
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread

from marfield._core.arrays import ranges
from marfield.files.limits import check_size
from marfield.files.paths import check_readable
from marfield.files.suffixes import has_suffix
from marfield.files.text import read_text

_MOST_EMPTY_ROWS = 1_000_000
_FORMATS = "Matrix Market, a sparse matrix saved by SciPy as .npz, or an INLA graph"
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"


@dataclass(frozen=True)
class MatrixFile:
    matrix: Any
    first_node: int  # The number by which the file calls its first row.
    only_graph: bool  # It gives neighbours, and no weights.


def read_matrix(path: Path, encoding: str = "utf-8") -> MatrixFile:
    """Read any of the formats, known by content. Text may be gzipped."""
    check_readable(path)
    if has_suffix(path, ".npz"):
        return MatrixFile(_read_npz(path), 0, False)
    text = read_text(path, encoding).replace("\xa0", " ")
    if text.lstrip()[:14].lower() == "%%matrixmarket":
        return _read_market(path, text)
    return _read_inla(path, text)


def _check_shape(path: Path, shape: tuple[int, ...], entries: int) -> None:
    if max(shape) > 2 * entries + _MOST_EMPTY_ROWS:
        raise ValueError(f"{path} claims {max(shape):,} rows, but has only {entries:,} entries.")


def _read_npz(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is not an .npz file, or is damaged.") from error
    check_size(path, size // 4)  # Numbers, unlike text, hardly grow when read.
    try:
        matrix = sparse.load_npz(path)
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format()
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} is not a matrix from scipy.sparse.save_npz: {error}") from error
    _check_shape(path, matrix.shape, matrix.data.size)
    return matrix


def _read_market(path: Path, text: str) -> MatrixFile:
    banner, _, rest = text.lstrip().partition("\n")
    banner = "%%MatrixMarket" + banner[14:].lower().replace("integer", "real")
    # Fortran writes +1.5D+03, and SciPy takes neither the sign nor the letter.
    body = re.sub(r"%.*", "", rest).lower().replace("d", "e").lstrip()
    body = re.sub(r"\+(?<=\s\+)(?=[\d.])", "", body)
    above = text.count("\n") - body.count("\n")  # Lines. Keeping them keeps SciPy's numbers true.
    content = (banner + "\n%" * (above - 1) + "\n" + body + "\n").encode()
    try:
        rows, columns, entries, layout, field, symmetry = mminfo(io.BytesIO(content))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} has a faulty Matrix Market header: {error}") from error
    if field == "complex":
        raise ValueError(f"{path} holds complex numbers. A precision matrix is real.")
    if entries > len(body):
        raise ValueError(f"{path} is cut short: its header claims {entries:,} entries.")
    _check_shape(path, (rows, columns), entries)

    # SciPy would read 1,5 as 1, and pass over anything after a line's last number.
    words = [r"\d+", r"\d+"] * (layout == "coordinate") + [_NUMBER] * (field != "pattern")
    good = r"[ \t]+".join(words)
    faulty = re.compile(rf"\n(?![ \t]*(?:{good}[ \t]*)?(?:\n|\Z))(.*)")
    if fault := faulty.search(body):
        number = above + 2 + body.count("\n", 0, fault.start())
        raise ValueError(
            f"{path}, line {number}: expected {len(words)} numbers with a decimal point, "
            f"between spaces; got {fault[1][:60]!r}."
        )
    try:
        matrix = sparse.coo_array(mmread(io.BytesIO(content), spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} cannot be read as Matrix Market: {error}") from error
    listed = matrix.nnz
    matrix = matrix.tocsr()
    if symmetry != "general" and matrix.nnz < listed:
        raise ValueError(
            f"{path} is marked {symmetry} but lists an entry twice. "
            "Give one triangle, or mark it general."
        )
    return MatrixFile(matrix, 1, field == "pattern")


def _read_inla(path: Path, text: str) -> MatrixFile:
    """The number of nodes, and for each its number, its degree and its neighbours."""
    text = re.sub(r"#.*", "", text)

    def refuse(word: int, reason: str) -> ValueError:
        found = next(itertools.islice(re.finditer(r"\S+", text), word, None))
        return ValueError(f"{path}, line {text.count(chr(10), 0, found.start()) + 1}: {reason}")

    words = text.split()
    whole = np.array([word.isdecimal() and len(word) < 10 for word in words], dtype=np.bool_)
    if not whole[:1].any():
        raise ValueError(f"{path} is in no known format. Use {_FORMATS}.")
    if not whole.all():
        word = int(whole.argmin())
        raise refuse(word, f"{words[word][:30]!r} is not a node or a count. Use {_FORMATS}.")
    numbers, place = np.array(words, dtype=np.int64), 1
    starts: list[int] = []
    count = int(numbers[0])
    while len(starts) < count and place + 1 < numbers.size:
        starts.append(place)
        place += 2 + numbers[place + 1]
    if count == 0 or len(starts) < count or place != numbers.size:
        raise ValueError(
            f"{path} does not list the {count:,} nodes that it starts by claiming. In an INLA "
            "graph each node has its number, its count of neighbours, and those neighbours."
        )
    start = np.array(starts)
    first = int(numbers[start].min() > 0)
    degree = numbers[start + 1]
    entry = ranges(start + 2, degree)
    named = np.concatenate([start, entry])
    stray = named[(numbers[named] < first) | (numbers[named] >= count + first)]
    if stray.size:
        word = int(stray.min())
        raise refuse(word, f"node {numbers[word]} is not between {first} and {count + first - 1}.")
    node = numbers[start] - first
    if (times := np.bincount(node)).max() > 1:
        word = int(start[node == times.argmax()][1])
        raise refuse(word, f"node {numbers[word]} is listed twice.")
    row, column = np.repeat(node, degree), numbers[entry] - first
    returned = np.isin(column * count + row, row * count + column)
    if not returned.all():
        a, b = row[returned.argmin()] + first, column[returned.argmin()] + first
        raise refuse(
            int(entry[returned.argmin()]), f"node {a} lists {b}, but {b} does not list {a}."
        )
    links = sparse.csr_array(
        (np.ones(row.size, dtype=np.bool_), (row, column)), shape=(count, count)
    )
    return MatrixFile(links.astype(np.float64), first, True)

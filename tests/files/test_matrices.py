import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from marfield.files.matrices import read_matrix

MARKET = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 2.5\n2 1 -1\n2 2 4e1\n"


def read(folders, text):
    path = folders.getbasetemp() / "matrix.txt"
    path.write_bytes(text.encode())
    return read_matrix(path)


@given(
    upper=arrays(bool, (5, 5)),
    order=st.permutations(range(5)),
    first=st.sampled_from([0, 1]),
    end=st.sampled_from(["\n", "\r\n", " ", "\t# a note\n"]),
)
@settings(max_examples=40)
def test_a_graph_comes_back_in_any_order(tmp_path_factory, upper, order, first, end):
    links = np.triu(upper, 1) | np.triu(upper, 1).T
    nodes = [[n + first, links[n].sum(), *(np.flatnonzero(links[n]) + first)] for n in order]
    file = read(tmp_path_factory, end.join(" ".join(map(str, row)) for row in [[5], *nodes]))
    assert file.first_node == first
    assert_array_equal(file.matrix.toarray(), links)


@given(
    matrix=arrays(float, (2, 3), elements=st.floats(-1e300, 1e300)),
    spelling=st.sampled_from(["{!r}", "{:+.17e}", "{:.17E}"]),
    exponent=st.sampled_from("ED"),
)
@settings(max_examples=40)
def test_entries_come_back_to_the_last_bit(tmp_path_factory, matrix, spelling, exponent):
    lines = [
        f"{i + 1} {j + 1} {spelling.format(float(value)).replace('E', exponent)}"
        for (i, j), value in np.ndenumerate(matrix)
    ]
    text = "\n".join([MARKET.splitlines()[0], "2 3 6", *lines])
    assert_array_equal(read(tmp_path_factory, text).matrix.toarray(), matrix)


@given(
    text=st.sampled_from([MARKET, "3\n1 1 2\n3 1 2\n2 2 1 3\n"]),
    place=st.integers(1, 27),
    slip=st.sampled_from(["", *"019 -.,ex%\n"]),
)
def test_a_slip_of_the_pen_is_read_or_refused_by_name(tmp_path_factory, text, place, slip):
    try:
        file = read(tmp_path_factory, text[:-place] + slip + text[len(text) - place + 1 :])
    except ValueError as error:
        assert "matrix.txt" in str(error)
    else:
        assert file.matrix.ndim == 2 and np.isfinite(file.matrix.data).all()

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from marfield.files import limits
from marfield.files.dates import parse_dates
from marfield.files.numbers import parse_angles, parse_numbers
from marfield.files.positions import Positions
from marfield.files.table import Dialect
from marfield.files.tables import read_table, write_table

CLEAN = "x,y,zinc\n1000.5,2,3.25\n-4,5.5,NA\n7,8,9\n"
NUMBERS = [[1000.5, 2, 3.25], [-4, 5.5, np.nan], [7, 8, 9]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="t.csv", **dialect):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, Dialect(**dialect))

    return from_text


def numbers(table, names=("x", "y", "zinc")):
    return np.column_stack([table.numbers(table.column(name)) for name in names])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1000", "1.000"),
        EUROPEAN.replace("1000", "1\u00a0000"),
        EUROPEAN.replace(";", " "),
        "sep=;\n" + EUROPEAN + ";;\n;;\n",
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").replace("\n", "\t\n"),
        CLEAN.replace(",", " \t ").replace("\n", "\n  "),
        CLEAN.replace(",", "   ").replace("\n", " \n\n"),
        CLEAN.replace(",", " , ").replace("-", "\u2212").replace("NA", "#N/A"),
        CLEAN.replace("1000.5", '"1,000.5"').replace("NA", ""),
        "Relevé de 2024, rive gauche\nExported,2024-01-05,\n\n" + CLEAN,
        "Position,Position,Metal\n" + CLEAN,
        "X (m),Y (m),Zinc [mg/kg]\n" + BODY,
        "x,y,zinc\nm,m,mg/kg\n" + BODY,
        "# made by hand\n" + CLEAN.replace("7,8", "# 1,2,3\n7,8"),
        "# x y zinc\n" + BODY.replace(",", " "),
        "A title\n3\nx m     metres east\ny m\nzinc\n" + BODY.replace(",", " "),
        'site,x,y,zinc,2020\n"a;\nb",1000.5,2,3.25,1\nWell 2,-4,5.5,-,1\nc,7,8,9,\n',
    ],
)
def test_tables_as_people_have_them(read, text):
    assert_array_equal(numbers(read(text)), NUMBERS)


def test_every_row_may_have_digits_grouped_by_hard_spaces(read):
    table = read("x;y\n181\u00a0072;7,9\n181\u00a0025;6,5\n")
    assert_array_equal(numbers(table, "xy"), [[181072, 7.9], [181025, 6.5]])


def test_a_second_line_of_one_number_is_no_geoeas_header(read):
    assert read("1\n3\n").numbers(0).tolist() == [1, 3]


def test_a_single_column_keeps_its_decimal_commas(read):
    assert read("x\n1,5\n2,25\n").numbers(0).tolist() == [1.5, 2.25]


def test_options_settle_encoding_sentinel_and_compression(read):
    text = CLEAN.replace("NA", "-999.9999").replace("zinc", "zinc é").encode("cp1252")
    table = read(gzip.compress(text), "t.csv.gz", encoding="cp1252", nodata=(-999.9999,))
    assert_array_equal(numbers(table), NUMBERS)


@pytest.mark.parametrize("title", ["", "# From https://example.org/\n", "My survey\n"])
def test_a_table_without_a_header_keeps_its_first_row(read, title):
    table = read(title + BODY)
    assert not table.has_header
    assert_array_equal(numbers(table, "123"), NUMBERS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("3.25", "<0.1"), "line 4, column 'zinc': '<0.1' is not a"),
        ('x,y,zinc,n\n1,2,3,"a\nb"\n\n4,oops,6,c\n', "line 5, column 'y': 'oops'"),
        ("x;y;zinc\n1;2;1,234\n3;4;5\n", "line 2, column 'zinc': '1,234' is ambiguous"),
        ("x;y;zinc\n1;2,5;1.234\n3;4;5\n", "'1.234' is ambiguous"),
        ("x;y;zinc\n1;2;1.5\n3;4;5,5\n3;4;6.5\n", "line 3, .*'.' as its decimal mark"),
        (CLEAN.replace("7,8,9", "7,8,9,5"), "line 4: it has 4 cells, where the header has 3"),
        (CLEAN.replace("7,8,9", "7,9"), "line 4: it has 2 cells"),
        (CLEAN.replace("7,8,9", "7,9").replace(",", " "), "line 4: it has 2 cells"),
        (CLEAN + "1,2,3\n" * 400 + "1,2,3,4,5,6\n", "line 405: it has 6 cells"),
        (CLEAN.replace("7,", '"7,'), "quote left open"),
        (CLEAN.replace("zinc", "lead"), "no column 'zinc'. Its columns are: x, y, lead"),
        ("x,y,zinc,zinc\n1,2,3,4\n", "more than one column 'zinc'. Give its number: 3 or 4"),
        ("x,y,zinc\n", "no rows"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_bad_tables_name_the_place_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        numbers(read(text))


def test_a_table_that_inflates_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "machine_memory", lambda: 10**6)
    with pytest.raises(ValueError, match="too large"):
        read(gzip.compress(b"1,2,3\n" * 10**5), "t.csv.gz")


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    decimal=st.sampled_from(".,"),
)
def test_numbers_come_back_to_the_last_bit(values, decimal):
    cells = pd.Series([repr(value).replace(".", decimal) for value in values], dtype="string")
    assert parse_numbers(cells, decimal).tolist() == values


@given(
    values=st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    digits=st.sampled_from([1, 2, 4]),
)
def test_grouped_digits_are_read_without_being_told(values, marks, digits):
    exact = [value / 10**digits for value in values]
    cells = [f"{each:,.{digits}f}".translate(str.maketrans(",.", marks)) for each in exact]
    assert parse_numbers(pd.Series(cells, dtype="string")).tolist() == exact


@given(st.integers(0, 179), st.integers(0, 59), st.integers(0, 599), st.sampled_from("NSEW"))
def test_degrees_minutes_and_seconds(degrees, minutes, tenths, side):
    cells = [f"{degrees}{mark}{minutes:02}'{tenths / 10}\"{side}" for mark in ("d", "° ")]
    expected = (degrees + minutes / 60 + tenths / 36000) * (-1 if side in "SW" else 1)
    assert_allclose(parse_angles(pd.Series(cells, dtype="string")), expected, rtol=1e-14)


@given(
    days=st.lists(st.integers(0, 20000), min_size=1, max_size=4),
    spelling=st.sampled_from(
        ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %b %Y", "%B %d, %Y"]
    ),
)
def test_dates_are_right_or_called_ambiguous(days, spelling):
    dates = pd.to_datetime(days, unit="D")
    cells = pd.Series(dates.strftime(spelling), dtype="string")
    assert_array_equal(parse_dates(cells, spelling), dates)
    assume(not spelling.startswith(("%d/", "%m/")) or (dates.day > 12).any())
    assert_array_equal(parse_dates(cells), dates)


@given(
    rows=st.lists(st.tuples(*[st.none() | st.integers(-(10**6), 10**6)] * 2), max_size=5),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " .", " ,"]),
    above=st.sampled_from(["", "\ufeff", "Survey of 2024\n", "# a, b\n\n", "Left bank\n\n"]),
    end=st.sampled_from(["\n", "\r\n", "\n\n", " \n"]),
    gap=st.sampled_from(["NA", "nan", "#N/A", "-"]),
)
@settings(max_examples=60)
def test_any_mixture_of_habits_gives_the_same_numbers(
    tmp_path_factory, rows, marks, above, end, gap
):
    expected = np.array([(x, *row) for x, row in enumerate([*rows, (1, 2)])], dtype=float) / 100
    cells = [
        [gap if np.isnan(v) else f"{v:.2f}".replace(".", marks[1]) for v in row] for row in expected
    ]
    path = tmp_path_factory.getbasetemp() / "habits.txt"
    lines = [marks[0].join(row) + end for row in (["x", "y", "zinc"], *cells)]
    path.write_bytes((above + "".join(lines)).encode())
    assert_array_equal(numbers(read_table(path, Dialect())), expected)


@given(st.text(st.sampled_from([*'0123456789,;. \t\n\n"#-xye']), max_size=40))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.txt"
    path.write_text(text)
    try:
        table = read_table(path, Dialect())
        assert all(table.numbers(column).shape == (len(table.cells),) for column in table.cells)
    except ValueError as error:
        assert str(path) in str(error)


def test_ambiguous_compact_and_zoned_dates(read):
    with pytest.raises(ValueError, match=r"line 2, .*in another order"):
        read("date,v\n01/02/2024,1\n03/04/2024,2\n").dates_or_numbers(0)
    with pytest.raises(ValueError, match=r"line 2, .*in another order"):
        read("date,v\n24-01-30,1\n24-01-31,2\n").dates_or_numbers(0)
    with pytest.raises(ValueError, match=r"line 3, .*either century"):
        read("date,v\n13/01/69,1\n31/12/68,2\n").dates_or_numbers(0)
    expected = np.array(["2024-01-31", "2024-02-01"], dtype="datetime64[us]")
    assert_array_equal(read("Date,v\n20240131,1\n20240201,2\n").dates_or_numbers(0), expected)
    zoned = read("t,v\n2024-01-31T05:30+05:30,1\n2024-02-01 00:00:00Z,2\n")
    assert_array_equal(zoned.dates_or_numbers(0), expected)


@pytest.mark.parametrize(
    ("header", "names", "geographic"),
    [
        ("v,LAT,Longitude,time", ["Longitude", "LAT"], True),
        ("v,Northing (m),Easting (m),id", ["Easting (m)", "Northing (m)"], False),
        ("v,X,Y,Z", ["X", "Y", "Z"], False),
        ("z,X_coord,Y_coord,id", ["X_coord", "Y_coord"], False),
        ("v,a,b,Year", ["Year"], False),
    ],
)
def test_coordinates_are_recognised_by_name(read, header, names, geographic):
    positions = Positions.find(read(header + "\n1,2,3,4\n"), None, taken=[0])
    assert (positions.names, positions.geographic) == (names, geographic)


@pytest.mark.parametrize("header", ["v,a,b,c", "v,year,month,day", "v,lat,lang,time"])
def test_unclear_coordinates_are_not_guessed(read, header):
    with pytest.raises(ValueError, match="--coords"):
        Positions.find(read(header + "\n1,2,3,4\n"), None, taken=[0])


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.xlsx", "t.parquet"])
def test_written_tables_read_back(tmp_path, name):
    dates = pd.to_datetime(["2024-02-01 00:00", "2024-02-03 12:30", "2025-01-01 00:00"])
    write_table(pd.DataFrame(NUMBERS, columns=["x", "y", "zinc"]).assign(t=dates), tmp_path / name)
    table = read_table(tmp_path / name, Dialect())
    assert_array_equal(numbers(table), NUMBERS)
    assert_array_equal(table.dates_or_numbers(3), dates)


def test_a_spreadsheet_with_notes_and_an_offset_table(tmp_path):
    frame = pd.DataFrame([[1, 2, 3], [4, 5, "x"]], columns=["x", "y", "zinc"])
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"Notes": ["By the river"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    table = read_table(tmp_path / "t.xlsx", Dialect())
    assert_array_equal(numbers(table, "xy"), [[1, 2], [4, 5]])
    with pytest.raises(ValueError, match="row 5, column 'zinc'"):
        numbers(table)


def test_a_true_number_beside_decimal_commas_is_not_multiplied(tmp_path):
    pd.DataFrame({"v": [1.234, "2,5", "3,5"]}).to_excel(tmp_path / "t.xlsx", index=False)
    told = read_table(tmp_path / "t.xlsx", Dialect(decimal=","))
    assert told.numbers(0).tolist() == [1.234, 2.5, 3.5]
    with pytest.raises(ValueError, match=r"row 2, .*decimal mark"):
        read_table(tmp_path / "t.xlsx", Dialect()).numbers(0)


def test_a_sheet_with_a_stray_cell_in_its_far_corner_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as writer:
        sheet = writer.book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(ValueError, match="too large"):
        read_table(tmp_path / "t.xlsx", Dialect())


def test_text_never_becomes_a_formula(tmp_path):
    frame = pd.DataFrame({"=A1": ["=1+1", "{=1+1}", "@SUM(1)", "-5", "+cmd"], "v": -1.5})
    write_table(frame, tmp_path / "t.csv")
    first = [line.split(",")[0] for line in (tmp_path / "t.csv").read_text().splitlines()]
    assert first == ["'=A1", "'=1+1", "{=1+1}", "'@SUM(1)", "-5", "'+cmd"]
    write_table(frame, tmp_path / "t.xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("name", "value", "rows", "first"),
    [
        ("points/argo2016.csv.gz", "temp100", 32436, [78.331, -39.419]),
        ("points/geoeas_zone_a.dat", "perm", 85, [12100, 8300]),
        ("points/gslib_cluster.dat", "Declustering Weight", 140, [39.5, 18.5]),
        ("points/jason3.csv.gz", "windspeed", 18973, [56.11859, -59.77674]),
        ("points/kt3d_3d_input.txt", "VAR", 10, [2.4, 3.8, 5.93]),
        ("points/kt3d_input.txt", "3", 15, [1069209, 243400]),
        ("points/meuse.csv", "om", 155, [181072, 333611]),
        ("points/tut_ship.xyz.gz", "3", 82970, [245.00891, 27.49555]),
        ("series/irish_wind_stations.csv", "MeanWind", 12, [-10.25, 51 + 56 / 60]),
        ("series/mauna_loa_co2.txt", "2", 730, [1958.2027]),
        ("series/nile_minima.csv", "level", 663, [622]),
    ],
)
def test_real_tables(data, name, value, rows, first):
    table = read_table(data / name, Dialect())
    coords = Positions.find(table, None, taken=[table.column(value)]).read()
    assert len(coords) == table.numbers(table.column(value)).size == rows
    assert_allclose(coords[0], first, rtol=1e-14)

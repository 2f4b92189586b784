"""CSV files as scripts write them and spreadsheets save them."""

import ast
import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.blame import Measurement, figures
from gate.blame.figures import parse_figures, read_figures
from gate.model.errors import GateError

CLEAN = b"a,b,rail,value\nn1,n2,r0,1385.5\nn1,n3,r0,\nn2,n3,r1,90\n"
ROWS = [("n1", "n2", "r0", 1385.5), ("n1", "n3", "r0", None), ("n2", "n3", "r1", 90)]

SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
    "CR": CLEAN.replace(b"\n", b"\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(b",", b"\t"),
    "semicolons": CLEAN.replace(b",", b";"),
    "semicolons and decimal commas": CLEAN.replace(b",", b";").replace(b".", b","),
    "quoted decimal comma": CLEAN.replace(b"1385.5", b'"1385,5"'),
    "thousands commas": CLEAN.replace(b"1385.5", b'"1,385.5"'),
    "thousands points": CLEAN.replace(b",", b";").replace(b"1385.5", b"1.385,5"),
    "thousands spaces": CLEAN.replace(b"1385.5", "1\u202f385.5".encode()),
    "exponent": CLEAN.replace(b"1385.5", b"1.3855E+03"),
    "spaces": CLEAN.replace(b",", b" , "),
    "header in capitals": CLEAN.replace(b"a,b,rail,value", b'"A", B ,Rail,"VALUE "'),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n\n,,,\n"),
    "title": b"sep=,\nNight run, all pairs\n" + CLEAN,
    "empty columns": CLEAN.replace(b"\n", b",,\n"),
    "joined files": CLEAN.replace(b"n2,n3", b"\xef\xbb\xbfa,b,rail,value\nn2,n3"),
    "other columns": b'value,note,b,a,rail\n1385.5,"caf\xe9,\n""ok""",n2,n1,r0\n,,n3,n1,r0\n90,,n3,n2,r1\n',
}

REFUSED = [
    (b"", "line 1: no column named a or b or value"),
    (b"\na,b,speed\nx,y,1\n", "line 2: no column named value"),
    (CLEAN.decode().encode("utf-16"), "in UTF-8"),
    (b"a,b,value,Value\nx,y,1,2\n", "line 1: two columns are named value"),
    (b"a,b,value\n", "no pair of two nodes"),
    (b"a,b,value\nx,x,1\n", "no pair of two nodes"),
    (b"a,b,value\nx,y,1\nx,z\n", "line 3: the row ends before column value"),
    (b"a,b,value\nx,y,385,5\n", "line 2: more cells than the header"),
    (b"a,b,value\nx,,1\n", "line 2: no node in column b"),
    (b"a,b,value\nx\x1b[2J,y,1\n", r"line 2: the name 'x\x1b[2J' is not printable"),
    (b"a,b,value\nn\xe9,y,1\n", "is not printable UTF-8"),
    (b'a,b,value\nx,y,1\nx,"z,1\n', "line 3: not valid CSV"),
    (b'a,b,value,note\nx,y,1,"two\nlines"\nx,z,fast,\n', "line 4: the value 'fast' is not a number"),
    (b"a,b,value,rail\nx,y,1,r0\nx,z,1,\n", "line 3: no rail"),
    (b"a;b;value\nx;y;1,5\nx;z;2,5\ny;z;1.5\n", "line 4: the value '1.5' has another decimal mark"),
    (b'a,b,value\nx,y,987\nx,z,"1,012"\n', "line 3: the mark in '1,012' may stand for decimals or thousands"),
    (b"a;b;value\nx;y;987\nx;z;1.012\n", "line 3: the mark in '1.012' may stand for decimals or thousands"),
    *(
        (b"a,b,value\nx,y,%s\n" % value, f"line 2: the value '{value.decode()}' is not a number")
        for value in (b"-1", b"nan", b"inf", b"1e999", b"385 Gb/s", b"#DIV/0!", b"1_0")
    ),
]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "pairs.csv").write_bytes(data)
        return read_figures(str(tmp_path / "pairs.csv"))

    return read


@pytest.mark.parametrize("form", SAVED)
def test_each_form_gives_the_same_rows(read, form):
    assert read(SAVED[form]) == ROWS


@pytest.mark.parametrize(("data", "cause"), REFUSED)
def test_a_refusal_names_the_file_and_the_cause(read, data, cause):
    with pytest.raises(GateError, match=r"pairs\.csv: ") as refusal:
        read(data)
    assert cause in str(refusal.value)


def test_the_rail_is_optional(read):
    assert read(b"a,b,value\nx,y,0\n") == [Measurement("x", "y", None, 0)]


@pytest.mark.parametrize("text", ["a,b,value\nx,y,1.012\nx,z,2\n", "a;b;value\nx;y;1,012\nx;z;2\n"])
def test_three_decimals_after_the_delimiters_own_mark(text):
    assert [row.value for row in parse_figures(text)] == [1.012, 2]


def test_a_missing_file(tmp_path):
    with pytest.raises(GateError, match=r"cannot read .*none\.csv: No such file"):
        read_figures(str(tmp_path / "none.csv"))


def test_the_size_limit(tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(figures.MAX_BYTES + 1)
    with pytest.raises(GateError, match="over the limit of 64 MiB"):
        read_figures(file.name)


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_the_limit_on_lines(end):
    with pytest.raises(GateError, match="over the limit of 2,000,000 lines"):
        parse_figures("a,b,value" + end * 2_000_001)


def test_the_limit_on_rails():
    with pytest.raises(GateError, match="257 rails, over the limit of 256"):
        parse_figures("a,b,rail,value\n" + "".join(f"x,y,{rail},1\n" for rail in range(257)))


NAMES = st.text("nod09-_.,;|\"' é", max_size=6).map(lambda middle: f"x{middle}x")
VALUES = st.none() | st.floats(0, 1e12).map(abs)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(NAMES, NAMES.map("y{}".format), NAMES, VALUES), min_size=1, max_size=5),
    st.permutations(range(4)),
    st.sampled_from([",.", ";,"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_spreadsheet_writes_is_read_back(rows, order, locale, quoting, line_end):
    delimiter, mark = locale
    text = io.StringIO()
    cells = [(*row[:3], "" if row[3] is None else repr(row[3]).replace(".", mark)) for row in rows]
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerows([row[place] for place in order] for row in [Measurement._fields, *cells])
    assert parse_figures(text.getvalue()) == rows


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(sorted(SAVED.values())),
    st.integers(0, 70),
    st.integers(0, 5),
    st.binary(max_size=4) | st.text('",;\t\r\n\0 .e-19', max_size=5).map(str.encode),
)
def test_a_damaged_file_gives_sound_rows_or_a_refusal(data, start, length, patch):
    text = (data[:start] + patch + data[start + length :]).decode("utf-8-sig", "surrogateescape")
    try:
        rows = parse_figures(text)
    except GateError as refusal:
        assert "line " in str(refusal) and str(refusal).isprintable()
    else:
        assert rows and all(a and b and 0 <= (value or 0) < 1e300 for a, b, _, value in rows)


def test_a_dash_is_the_standard_input():
    program = "from gate.blame.figures import read_figures; print(list(map(tuple, read_figures('-'))))"
    done = subprocess.run([sys.executable, "-c", program], input=CLEAN, capture_output=True, check=True)
    assert ast.literal_eval(done.stdout.decode()) == ROWS

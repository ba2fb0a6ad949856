import re
import sys
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from bayestransport.core.errors import BayesTransportError, BayesTransportWarning
from bayestransport.tables.codes import with_blanks
from bayestransport.tables.columns import describe_covariate, find_column, numbers
from bayestransport.tables.formulas.expressions import condition
from bayestransport.tables.labels import encode, levels_of
from bayestransport.tables.table import digest, open_table, read_table

CLEAN = pd.DataFrame({"arm": ["None", "Zürich"], "n": [1200, 3], "share": [0.7, 0.3]})


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return read_table(path)

    return read_text


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "arm,n,share\nNone,1200,0.7\nZürich,3,0.3",
        "\ufeffarm,n,share\r\nNone,1200,0.7\r\nZürich,3,0.3\r\n",
        "arm,n,share\rNone,1200,0.7\rZürich,3,0.3\r",
        "arm;n;share\nNone;1200;0,7\nZürich;3;0,3\n",
        "arm;n;share\nNone;1.200,0;0,700\nZürich;3;0,300\n",
        'arm,n,share\nNone,"1,200",0.7\nZürich,3,0.3\n',
        '"arm"\t"n"\t"share"\n"1"\t"None"\t1200\t0.7\n"2"\t"Zürich"\t3\t0.3\n',
        '"arm","n","share"\n"1","None",1200,0.7\n"2","Zürich",3,0.3\n',
        "sep=;\narm;n;share\nNone;1 200;70,0 %\nZürich;3;30%\n",
        "arm\tn\tshare\nNone\t1200\t70%\nZürich\t3\t30%\n",
        "\narm,n,share\n\nNone,1200,0.7\n,,\n  \nZürich,3,0.3\n,,\n",
        "Trial results\narm,n,share\nNone,1200,0.7\nZürich,3,0.3\n",
        "Results, by arm\n\narm,n,share\nNone,1200,0.7\nZürich,3,0.3\n\nSource: census\n",
        "Results,,\n,,\narm,n,share\nNone,1200,0.7\nZürich,3,0.3\n",
        ' arm , n , share \n "None", 1200 , 0.7\n "Zürich", 3, 0.3\n',
        ",arm,n,share,\n,None,1200,0.7,\n,Zürich,3,0.3,\n",
        "arm,n,share\nNone,1200,0.7,\nZürich,3,0.3,\n",
        "arm,n,share\nNone,1200,0.7\narm,n,share\nZürich,3,0.3\n",
        "arm,n,share,n\nNone,1200,0.7,1200\nZürich,3,0.3,3\n",
    ],
)
def test_files_as_people_save_them(text, read):
    assert_frame_equal(read(text), CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "Add a header"),
        ("a,b\n1,2\n1,2,5\n3,4\n", "3 cells in line 3"),
        ("a,b,c\n1,2,3\n1,2\n4,5,6\n", "2 cells in line 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "quotation mark"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "quotation mark"),
    ],
)
def test_broken_files_name_the_cause(text, message, read):
    with pytest.raises(BayesTransportError, match=f"table.csv.*{message}"):
        read(text)


@pytest.mark.parametrize("others", ["12", "NA", "12\nz;13\nw;14"])
def test_a_doubtful_point_is_refused_only_where_its_column_is_used(others, read):
    table = read(f"a;b\nx;1.234\ny;{others}\n")
    assert describe_covariate(table["a"]).levels[-2:] in [("x", "y"), ("y", "z")]
    for use in (
        lambda: numbers(table["b"], argument="outcome"),
        lambda: describe_covariate(table["b"]),
        lambda: describe_covariate(table["b"], categorical=True),
        lambda: condition("b > 2", table, argument="subset"),
        lambda: condition("b == 1234", table, argument="subset", check_labels=False),
    ):
        with pytest.raises(BayesTransportError, match=r"'b' holds '1.234'.* decimals or thousands"):
            use()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_say_how_to_save(encoding, read):
    with pytest.raises(BayesTransportError, match="CSV UTF-8"):
        read("site\nZürich\n", encoding)


def test_a_lone_column(read):
    assert read("age\n41\n52\n")["age"].tolist() == [41, 52]
    assert read("age\n41,5\n52\n")["age"].tolist() == [41.5, 52]
    assert read("site\nNew York\nRome\n")["site"].tolist() == ["New York", "Rome"]


def test_a_total_row_is_not_a_person(read):
    with pytest.warns(BayesTransportWarning, match="'Total'"):
        assert read("group,n\na,1\nb,2\nTotal,3\n")["n"].tolist() == [1, 2]
    assert len(read("surgery,n\npartial,1\ntotal,2\ntotal,3\n")) == 3
    assert len(read("surgery,n\nnone,5\npartial,1\ntotal,2\n")) == 3


def test_a_sparse_last_row_is_kept(read):
    assert len(read("id,y\n#1,4\n#2,\n")) == 2


def test_bad_cells_fail_only_when_used(read):
    frame = read('age,pay,y,y\n40,"1,234",1,2\n41,12,3,4\n4l,13,5,6\n')
    with pytest.raises(BayesTransportError, match="'age' holds '4l' in row 3"):
        describe_covariate(frame["age"])
    with pytest.raises(BayesTransportError, match="rename the columns"):
        find_column(frame.columns, "y", argument="outcome")


def test_na_is_a_blank_except_among_codes_or_in_quotes(read):
    frame = read("y,arm,region\n1,drug,EU\nNA,NA,NA\n")
    assert frame.isna().loc[1].tolist() == [True, True, False]
    from_r = read('"arm","country"\n"PBO","NA"\nNA,"Chad"\n"ADT",NA\n')
    assert_array_equal(from_r.isna(), [[0, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_a_list_of_answers_never_rescales_another_column(sep, read):
    table = read(f'y{sep}symptoms\n34.610{sep}"1,3"\n29.125{sep}"2,3"\n')
    if sep == ",":
        assert table["y"].tolist() == [34.61, 29.125]
        assert describe_covariate(table["symptoms"]).levels == ("1,3", "2,3")
    else:
        with pytest.raises(BayesTransportError, match="decimals or thousands"):
            numbers(table["y"], argument="outcome")


def test_one_number_spelt_two_ways_is_two_labels_but_one_measurement(read):
    sites = read("site,n\n1.1,1\n1.10,2\n1.2,3\n")["site"]
    assert describe_covariate(sites).levels == levels_of(sites) == ("1.1", "1.10", "1.2")
    typed = read("x,n\n1.10,0\n" + "".join(f"{i}.1,0\n" for i in range(30)))["x"]
    assert describe_covariate(typed).levels is None
    assert numbers(typed, argument="outcome")[[0, 2]].tolist() == [1.1, 1.1]


def test_ids_do_not_collide(read):
    frame = read("site,id,month\n01,9007199254740993,01\n1,9007199254740992,02\n")
    assert frame.nunique().tolist() == [2, 2, 2]
    assert frame["month"].tolist() == [1, 2]


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", ","), (";", ".")])
def test_random_tables_round_trip_exactly(sep, decimal, read):
    rng = np.random.default_rng(0)
    for rows in (3, 30, 300):
        frame = pd.DataFrame(
            {
                "label": rng.choice(["a,b", "c;d", 'e"f', "g\nh", "None"], rows),
                "x": rng.normal(size=rows) * 10.0 ** rng.integers(-8, 8, rows),
                "n": rng.integers(-5, 5000, rows),
                "flag": rng.random(rows) < 0.5,
            }
        )
        frame.loc[0, "x"] = np.nan
        text = frame.to_csv(index=False, sep=sep, decimal=decimal)
        assert_frame_equal(read(text), frame, check_exact=True)


def test_excel(tmp_path):
    rows = [["Results"], [], [None, " arm", "n", "share"], [None, "None", "1200", 0.7], []]
    rows.append([None, "Zürich ", 3, 0.3])
    assert_frame_equal(
        read_table(save_workbook(tmp_path / "a.xlsx", About=[["Hi"]], Data=rows)), CLEAN
    )


def test_excel_tells_numbers_from_typed_thousands(tmp_path):
    rows = [["x", "n", "share"], [1.234, 1200, "0,7"], [2, 3, "0,3"]]
    assert read_table(save_workbook(tmp_path / "a.xlsx", A=rows))["x"].tolist() == [1.234, 2]
    rows = [["n", "share"], ["1.200", "0,7"], ["3", "0,3"]]
    with pytest.raises(BayesTransportError, match="decimals or thousands"):
        numbers(read_table(save_workbook(tmp_path / "b.xlsx", A=rows))["n"], argument="count")


def test_excels_escapes_are_undone(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", A=[["sex", "n"], ["m_x000D_\n", 1], ["f", 2]])
    assert read_table(path)["sex"].tolist() == ["m", "f"]


def test_excel_keeps_very_small_and_large_numbers(tmp_path):
    values = [1.5e-10, 0.125, 2.5e20, 1e-7]
    rows = [["x"], *([value] for value in values)]
    assert read_table(save_workbook(tmp_path / "a.xlsx", A=rows))["x"].tolist() == values


def test_a_workbook_with_several_tables_needs_a_sheet(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", A=[["x", "y"], [1, 2]], B=[["x", "y"], [3, 4]])
    with pytest.raises(BayesTransportError, match=r"'A', 'B'.*a\.xlsx#A"):
        read_table(path)
    assert read_table(f"{path}#B")["x"].tolist() == [3]
    with pytest.raises(BayesTransportError, match="no sheet 'C'"):
        read_table(f"{path}#C")


def test_merged_cells_fill_the_rows_they_span(tmp_path):
    book = openpyxl.Workbook()
    for row in [["sex", "age", "n"], ["f", "old", 1], [None, "young", 2], [None, "old", 3]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx")["sex"].fillna("").tolist() == ["f", "f", ""]


def test_a_formula_without_a_value_is_not_a_blank(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", A=[["x", "y"], [1, 2], [2, "=A3*2"]])
    table = read_table(path)
    assert numbers(table["x"], argument="outcome").tolist() == [1, 2]
    with pytest.raises(BayesTransportError, match="formula in cell B3"):
        numbers(table["y"], argument="outcome")


@pytest.mark.parametrize("calculated", [True, False])
def test_a_formulas_zero_counts_only_if_it_was_calculated(calculated, tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [1, 2], [2, "=A3*0"]]:
        book.active.append(row)
    book.calculation.fullCalcOnLoad = not calculated
    book.save(tmp_path / "a.xlsx")
    with ZipFile(tmp_path / "a.xlsx") as old, ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", old.read(name)))
    column = read_table(tmp_path / "b.xlsx")["y"]
    if calculated:
        assert column.tolist() == [2, 0]
    else:
        with pytest.raises(BayesTransportError, match="B3 that was never calculated"):
            describe_covariate(column)


@pytest.mark.parametrize(("suffix", "writer"), [("dta", "dta"), ("sav", "sav"), ("xpt", "xport")])
def test_statistical_packages(suffix, writer, tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"arm": ["None", "drug", "drug"], "y": [0, 1.5, np.nan]})
    getattr(pyreadstat, f"write_{writer}")(frame, str(tmp_path / f"a.{suffix}"))
    assert_frame_equal(read_table(tmp_path / f"a.{suffix}"), frame)


def test_value_labels(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"arm": [2, 1, 1], "age": [40, 90, 50], "pay": [5, 6, 99], "y": [0, 1, 1]})
    labels = {
        "arm": {1: "usual", 2: "drug"},
        "age": {90: "90 or older"},
        "pay": {99: "Refused"},
        "y": {0: "Well", 1: "Ill"},
    }
    pyreadstat.write_sav(frame, str(tmp_path / "a.sav"), variable_value_labels=labels)
    table = read_table(tmp_path / "a.sav")
    assert describe_covariate(table["arm"]).levels == ("usual", "drug")
    assert table["age"].tolist() == [40, 90, 50]
    assert numbers(table["y"], argument="outcome").tolist() == [0, 1, 1]
    for name, asked in (("pay", "99 = 'Refused'"), ("age", "90 = '90 or older'")):
        with pytest.raises(BayesTransportError, match=f"{asked}.*missing_codes"):
            describe_covariate(table[name])
    told = with_blanks(open_table(table), {"pay": [99], "age": [], "arm": [2]}).read()
    assert_array_equal(numbers(told["pay"], argument="outcome"), [5, 6, np.nan])
    assert_array_equal(numbers(told["age"], argument="outcome"), [40, 90, 50])
    assert_array_equal(numbers(told["arm"], argument="outcome"), [np.nan, 1, 1])
    for text in ("arm > 1", "arm == 2", "arm == 'drug'", "not y"):
        assert condition(text, table, argument="subset").tolist() == [True, False, False]
    assert encode(table["arm"], (1, 2)).tolist() == [1, 0, 0]


def test_transport_files_are_windows_text_and_their_zeros_are_zero(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    path = tmp_path / "a.xpt"
    frame = pd.DataFrame({"x": [0.0, 1.0]})
    pyreadstat.write_xport(frame, str(path), file_format_version=5, column_labels=["(ug/L)"])
    assert_frame_equal(read_table(pd.read_sas(path)), frame)
    path.write_bytes(path.read_bytes().replace(b"(ug/L)", b"(\xb5g/L)"))
    assert_frame_equal(read_table(path), frame)


def test_a_transport_file_in_utf_8_keeps_its_text(tmp_path):
    frame = pd.DataFrame({"site": ["Zürich", "Ávila"]})
    pytest.importorskip("pyreadstat").write_xport(frame, str(tmp_path / "a.xpt"))
    assert read_table(tmp_path / "a.xpt")["site"].tolist() == ["Zürich", "Ávila"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    (tmp_path / "a.sav").touch()
    with pytest.raises(BayesTransportError, match=r"bayestransport\[files\]"):
        read_table(tmp_path / "a.sav")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.dta", "a.doc"])
def test_damaged_and_unknown_files(name, tmp_path):
    (tmp_path / name).write_text("not a table")
    with pytest.raises(BayesTransportError, match=f"target=.*{name}"):
        read_table(tmp_path / name, argument="target")


def test_a_misspelt_path_gets_a_suggestion(tmp_path):
    (tmp_path / "harbor.csv").touch()
    with pytest.raises(BayesTransportError, match=r"Did you mean 'harbor\.csv'"):
        read_table(tmp_path / "harbour.csv")


def test_frames_are_copied_and_reindexed():
    values = np.array([1.0, 2.0])
    original = pd.DataFrame({"x": values, 5: [3, 4]}, pd.Index(["a", "b"], name="id"), copy=False)
    table = open_table(original)
    values[0] = 9
    assert table.read().to_dict("list") == {"id": ["a", "b"], "x": [1, 2], "5": [3, 4]}
    assert list(table.read(["X", "absent"])) == ["x"]
    assert list(original.columns) == ["x", 5]
    assert_frame_equal(read_table(CLEAN.to_dict("records")), CLEAN)
    with pytest.raises(BayesTransportError, match="must be a DataFrame"):
        read_table(3)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_batches_add_up_to_the_table(suffix, tmp_path):
    frame = pd.DataFrame({"x": np.arange(25) / 2, "g": list("abcde") * 5, "unused": 0})
    path = tmp_path / f"ridge.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    table = open_table(path)
    assert (table.name, table.rows, table.columns) == ("ridge", 25, ("x", "g", "unused"))
    batches = list(table.batches(["x", "G"], size=10))
    assert [len(batch) for batch in batches] == [10, 10, 5]
    assert_frame_equal(pd.concat(batches), frame[["x", "g"]])
    assert sum(map(len, table.batches([]))) == len(table.read([])) == 25


def test_parquet_folders(tmp_path):
    pd.DataFrame({"g": ["a", "b"], "x": [1, 2]}).to_parquet(tmp_path / "p", partition_cols=["g"])
    pd.DataFrame({"x": [2.5]}).to_parquet(tmp_path / "p" / "g=b" / "zz.parquet")
    assert read_table(tmp_path / "p").to_dict("list") == {"x": [1, 2, 2.5], "g": ["a", "b", "b"]}
    assert_frame_equal(pd.concat(open_table(tmp_path / "p").batches()), read_table(tmp_path / "p"))


def test_parquet_parts_may_repeat_their_folders_column_and_differ_in_encoding(tmp_path):
    for year, kind in ((2020, "category"), (2021, "str")):
        (tmp_path / f"year={year}").mkdir()
        part = pd.DataFrame({"year": year, "sex": pd.Series(["f", "m"], dtype=kind)})
        part.to_parquet(tmp_path / f"year={year}" / "a.parquet")
    expected = {"year": [2020, 2020, 2021, 2021], "sex": ["f", "m", "f", "m"]}
    assert read_table(tmp_path).to_dict("list") == expected
    assert pd.concat(open_table(tmp_path).batches()).to_dict("list") == expected
    (tmp_path / "_delta_log").mkdir()
    for path in (tmp_path, tmp_path / "year=2020"):
        with pytest.raises(BayesTransportError, match="Delta Lake"):
            read_table(path)


def test_parquet_batches_hold_little_of_a_large_row_group(tmp_path):
    values = np.random.default_rng(0).normal(size=3_000_000)
    pd.DataFrame({"x": values}).to_parquet(tmp_path / "a.parquet", row_group_size=len(values))
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() for _ in open_table(tmp_path / "a.parquet").batches()]
    assert max(held) - before < values.nbytes / 3


def test_a_changed_parquet_file_is_refused(tmp_path):
    CLEAN.to_parquet(tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet")
    CLEAN[:1].to_parquet(tmp_path / "a.parquet")
    with pytest.raises(BayesTransportError, match="has changed"):
        list(table.batches(["n"]))


def test_digest_follows_content_only():
    assert digest(CLEAN) == digest(CLEAN.set_axis([7, 8]))
    others = [CLEAN, CLEAN[::-1], CLEAN.assign(n=[1200, 4]), CLEAN.rename(columns={"n": "m"})]
    assert len({digest(frame) for frame in others}) == 4

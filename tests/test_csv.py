import csv
import functools
import gzip
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import QUICK, command, make_frame
from tallwide.errors import InputError
from typed_rows import fitted, orders, rows_of

ROWS = orders()
GERMAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "lineterminator": "\r\n"}


def text(frame=ROWS, **options):
    return frame.to_csv(index=False, **options)


def saved(folder, content, name="t.csv"):
    (path := folder / name).parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture(scope="module")
def clean():
    return fitted(ROWS).model


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", text()),
        ("t[1].tsv.gz", gzip.compress(text(sep="\t").encode())),
        ("t.CSV", "\ufeff" + text(**GERMAN)),
        ("t.csv", "Orders, 2024\r\n\r\n" + text(**GERMAN)),
        ("t.csv", "Orders;;;;;;\r\n;;;;;;\r\n" + text(**GERMAN) + ";;;;;;\r\n\r\n"),
        ("t.csv", text(na_rep="NA", date_format="%m/%d/%y")),
        ("t.csv", text(quoting=csv.QUOTE_ALL, date_format="%d-%b-%Y")),
        ("t.csv", text(ROWS.assign(price=ROWS.price.map("${:,.2f}".format, na_action="ignore")))),
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it_gives_the_model_of_a_clean_table(tmp_path, clean, name, content):
    path, expected = saved(tmp_path, content, name), clean.predict(ROWS)
    pd.testing.assert_frame_equal(fitted(path).model.predict(ROWS), expected)
    pd.testing.assert_frame_equal(clean.predict(path), expected)


def test_many_files_on_a_cluster_and_at_urls(tmp_path, clean, cluster, s3):
    for vip, rows in ROWS.groupby("vip"):
        saved(tmp_path, text(rows[:9], sep="|"), f"t/{vip}/a.csv")
        saved(tmp_path, gzip.compress(text(rows[9:].iloc[:, ::-1]).encode()), f"t/{vip}/b.csv.gz")
    fsspec.filesystem("s3", **s3.options).put(str(tmp_path / "t"), f"{s3.url}/t", recursive=True)
    model = fitted(f"{s3.url}/t", storage=s3.options).model
    pd.testing.assert_frame_equal(model.predict(ROWS), clean.predict(ROWS))
    assert model.evaluate(tmp_path / "t").metrics == pytest.approx(clean.evaluate(ROWS).metrics)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=saved(tmp_path, text()).parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert tallwide.inspect(f"http://127.0.0.1:{server.server_port}/t.csv?key=1").rows == len(ROWS)
        finally:
            server.shutdown()


def test_decimal_commas_in_every_column_do_not_pass_for_the_delimiter(tmp_path):
    assert rows_of(saved(tmp_path, "a;b\n1,5;2,5\n3,5;4,25\n")) == {"a": [1.5, 3.5], "b": [2.5, 4.25]}


def test_hive_keys_filters_and_missing_columns(tmp_path):
    saved(tmp_path, "x;day\n1,5;13.01.2024\n10,5;02.03.2024\n", "k=007/a.csv")
    saved(tmp_path, "x;day;more\n9,5;01.03.2024;u\n", "k=7/a.csv")
    found = rows_of(tmp_path, filter=["x > 2", "day >= 2024-02-01"])
    assert (found["k"], found["x"], found["more"]) == (["007", "7"], [10.5, 9.5], [None, "u"])


def test_spaces_after_the_delimiter_and_an_accountants_negatives(tmp_path):
    found = rows_of(saved(tmp_path, 'x, job, y\n($1.50), nurse, \u22122.5\n3.25, "a, b", NA\n'))
    assert found == {"x": [-1.5, 3.25], "job": ["nurse", "a, b"], "y": [-2.5, None]}
    assert rows_of(saved(tmp_path, "x,job\n1, nurse\n"))["job"] == [" nurse"]


def test_na_is_a_null_except_among_codes(tmp_path):
    found = rows_of(saved(tmp_path, "country,colour\nNA,NA\nZA,red\n"))
    assert found == {"country": ["NA", "ZA"], "colour": [None, "red"]}
    assert rows_of(saved(tmp_path, "x,y\n-999,?\n1,a\n"), nulls=["-999", "?"]) == {
        "x": [None, 1],
        "y": [None, "a"],
    }


def test_a_late_change_of_type_is_handled_or_named(tmp_path):
    def ending_in(usual, last):
        return saved(tmp_path, "x,y\n" + f"{usual},1\n" * 300_000 + f"{last},1\n")

    assert rows_of(ending_in(7, 0.5))["x"][-2:] == [7, 0.5]
    assert rows_of(ending_in("", 0.5))["x"][-2:] == [None, 0.5]
    assert rows_of(ending_in(7, "007"))["x"][-2:] == ["7", "007"]
    assert rows_of(ending_in("03/04/2024", "03/24/2024"))["x"][0] == pd.Timestamp("2024-03-04")
    assert "'x' is read as labels, since it holds 'C7'" in tallwide.inspect(ending_in(7, "C7")).notes[0]
    with pytest.raises(InputError, match=r"'x' holds numbers, but also 'oops'.*data\.nulls"):
        rows_of(ending_in(0.5, "oops"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n03/04/2024,1\n", r"'a' holds '03/04/2024'.*data\.types\.a = \"%d/%m/%Y\""),
        ("a;b\n1.234;1\n", r"'a' holds '1\.234'.*data\.types\.a"),
        ("a,b\n" + "1,2\n" * 50 + "1\n1,2\n", "t.csv.*Line 52 has 1 field"),
        ("a,b\n" + "1,2\n" * 5000 + "1,2,3\n", "t.csv.*Line 5,002 has more"),
        ('a,b\n1,2\n1,"open\n3,4\n', "t.csv.*Line 3 opens a quote"),
        ("a,b\ncaf\u00e9,1\n".encode("latin-1"), r"data\.csv\.encoding"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        tallwide.inspect(saved(tmp_path, content))


def test_a_cut_archive_is_named_and_other_encodings_are_read(tmp_path):
    with pytest.raises(InputError, match=r"t\.csv\.gz"):
        tallwide.inspect(saved(tmp_path, gzip.compress(text().encode())[:-200], "t.csv.gz"))
    for encoding in ("latin-1", "utf-16"):
        path = saved(tmp_path, "a,b\ncaf\u00e9,1\n".encode(encoding))
        assert rows_of(path, csv={"encoding": encoding}) == {"a": ["caf\u00e9"], "b": [1]}


def test_predictions_as_csv_keep_text_as_text(tmp_path, clean):
    names = ["=1+1", "@cmd", "-2+3", " +x", "\tx", "-5", "caf\u00e9", 'a"b\nc']
    rows, out = ROWS[: len(names)].assign(**{"=name": names}), tmp_path / "scores.csv"
    assert clean.predict(rows, keep=["=name", "zip"], out=out).rows == len(names)
    with open(out, encoding="utf-8-sig", newline="") as file:
        found = list(csv.DictReader(file))
    assert [it["'=name"] for it in found] == ["'" + it for it in names[:5]] + names[5:]
    assert [it["zip"] for it in found] == rows.zip.tolist()
    np.testing.assert_allclose([float(it["prediction"]) for it in found], clean.predict(rows).prediction)


def test_a_csv_is_replaced_only_if_it_is_ours_and_unedited(tmp_path, clean):
    data, out = saved(tmp_path, text()), tmp_path / "scores.csv"
    clean.save(tmp_path / ".model")
    assert command("predict", tmp_path / ".model", data, "--out", out).returncode == 0
    assert tallwide.inspect(tmp_path).files == 1
    with pytest.raises(InputError, match="--overwrite"):
        clean.predict(data, out=out)
    clean.predict(ROWS[:0], out=out, overwrite=True)
    assert out.read_text().count("\n") == 1
    out.write_text("edited")
    for path in (out, data):
        with pytest.raises(InputError, match="not as tallwide wrote it"):
            clean.predict(data, out=path, overwrite=True)
    assert sorted(it.name for it in tmp_path.iterdir()) == [
        ".model",
        ".scores.csv.tallwide",
        "scores.csv",
        "t.csv",
    ]


def test_retraining_checks_each_new_csv(tmp_path):
    job = {"data": {"path": tmp_path / "t", "target": "y"}, "store": {"path": tmp_path / "store"}} | QUICK
    actions = []
    for night, scale in enumerate([1, 1, 100]):
        saved(
            tmp_path,
            text(make_frame(1500, night).assign(a=lambda it, scale=scale: it.a * scale)),
            f"t/{night}.csv",
        )
        actions.append((result := tallwide.retrain(**job)).action)
    assert actions == ["promoted", "promoted", "kept"] and result.faults[0]["files"] == [
        str(tmp_path / "t" / "2.csv")
    ]

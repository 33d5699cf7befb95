import csv
import io

import numpy as np
import pandas as pd
import pytest

from coinassay.errors import InputError
from coinassay.report import page
from coinassay.report.figures import correlations
from coinassay.report.page import WRITTEN, Page, replace_files, save_figure, save_table
from coinassay.report.tables import Table, csv_text, latex_text, markdown_text
from tests.small_run import contents

TABLE = pd.DataFrame(
    {"Return": [-1 / 3, np.nan], "Note": ["50% & <b>", "a|b\n$x$"]},
    pd.Index(["trial_001", r"[\input{x}"], name="Trial"),
)
FORMATS = {"Return": "+.2%"}


def test_markdown():
    assert markdown_text(TABLE, FORMATS, "*Test*").splitlines() == [
        r"\*Test\*",
        "",
        "| Trial | Return | Note |",
        "|---|---:|---|",
        r"| trial_001 | -33.33% | 50% \& \<b\> |",
        r"| \[\\input{x} |  | a\|b \$x\$ |",
    ]


def test_latex():
    assert latex_text(TABLE, FORMATS).splitlines() == [
        r"\begin{tabular}{lrl}",
        r"\toprule",
        r"Trial & Return & Note \\",
        r"\midrule",
        r"trial\_001 & $-$33.33\% & 50\% \& \textless{}b\textgreater{} \\",
        r"{[}\textbackslash{}input\{x\} &  & a\textbar{}b \$x\$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert r"\caption{10\%}" in latex_text(TABLE, caption="10%")


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "＝1"])
def test_a_spreadsheet_runs_no_cell_header_or_row_name(text):
    table = pd.DataFrame({text: [text], "number": [-1.5], "share": ["-5.0%"]}, [text])
    assert list(csv.reader(io.StringIO(csv_text(table)))) == [
        ["", f"'{text}", "number", "share"],
        [f"'{text}", f"'{text}", "-1.5", "-5.0%"],
    ]


def test_a_csv_reads_back_as_it_was(tmp_path):
    paths = save_table(TABLE, tmp_path / "table.1", FORMATS)
    assert [path.name for path in paths] == ["table.1.csv", "table.1.md", "table.1.tex"]
    pd.testing.assert_frame_equal(pd.read_csv(paths[0], index_col="Trial"), TABLE)


def test_a_figure_is_saved_in_three_formats_and_alike_each_time(tmp_path):
    def saved():
        matrix = pd.DataFrame(np.eye(2), ["$a^$", "币"], ["$a^$", "币"])
        return [path.read_bytes() for path in save_figure(correlations(matrix), tmp_path / "f")]

    first = saved()
    assert [content[:4] for content in first] == [b"<?xm", b"%PDF", b"\x89PNG"]
    assert b"/Type3" not in first[1]
    assert first == saved()


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def held(folder):
    return {path.as_posix(): content for path, content in contents(folder).items()}


def test_an_earlier_reports_files_go_and_the_users_stay(tmp_path):
    replace_files(tmp_path, {"figures/a.svg": b"1", "figures/b.svg": b"1", "tables/c.md": b"1"})
    mine = {"figures/mine.svg": b"mine", "notes.txt": b"mine", "tables/c.md": b"edited"}
    put(tmp_path, mine)
    replace_files(tmp_path, {"figures/a.svg": b"2"})
    assert held(tmp_path) == {"figures/a.svg": b"2", **mine}


@pytest.mark.parametrize("earlier", [{}, {"tables/t.csv": b"a report's"}])
@pytest.mark.parametrize("name", ["tables/t.csv", "tables/t.md/inside"])
def test_a_users_file_in_the_way_stops_everything(tmp_path, earlier, name):
    folder = tmp_path / "paper-files"
    if earlier:
        replace_files(folder, earlier)
    put(folder, {name: b"mine"})
    before = held(tmp_path)
    with pytest.raises(InputError, match=r"t\.\w+ is yours"):
        Page("base.html", {}, tables={"t": Table(TABLE)}).write(tmp_path / "paper.html", files=True)
    assert held(tmp_path) == before


def test_a_file_in_place_of_the_folder_is_kept(tmp_path):
    put(tmp_path, {"tables": b"mine"})
    with pytest.raises(InputError, match="tables is yours"):
        replace_files(tmp_path, {"figures/a.svg": b"1", "tables/t.csv": b"1"})
    assert held(tmp_path) == {"tables": b"mine"}


def test_the_list_of_files_reaches_nothing_outside_its_folder(tmp_path):
    replace_files(tmp_path / "files", {"figures/a.svg": b"1"})
    listing = tmp_path / "files" / WRITTEN
    listing.write_text(listing.read_text().replace("figures/", "../"))
    put(tmp_path, {"a.svg": b"1"})
    replace_files(tmp_path / "files", {})
    assert (tmp_path / "a.svg").exists()


def test_a_folder_of_the_first_release_is_replaced(tmp_path):
    checks = b"| Check | Result | Value | Threshold | Reason |\n|---|---|---:|---:|---|\n"
    mine = {"figures/mine.png": b"mine"}
    old = {"tables/checks.md": checks, "figures/logits.png": b"1", "figures/holdings.pdf": b"1"}
    put(tmp_path, old | mine)
    replace_files(tmp_path, {"figures/logits.png": b"2"})
    assert held(tmp_path) == {"figures/logits.png": b"2", **mine}


@pytest.mark.parametrize("writes", range(4))
def test_an_interrupted_report_can_be_written_again(tmp_path, monkeypatch, writes):
    replace_files(tmp_path, {"figures/a.svg": b"1", "figures/b.svg": b"1"})
    write, left = page._write, iter(range(writes))
    with monkeypatch.context() as patched, pytest.raises(StopIteration):  # noqa: PT012
        patched.setattr(page, "_write", lambda *given: (next(left), write(*given)))
        replace_files(tmp_path, {"figures/a.svg": b"2", "figures/c.svg": b"2"})
    replace_files(tmp_path, {"figures/a.svg": b"3"})
    assert held(tmp_path) == {"figures/a.svg": b"3"}

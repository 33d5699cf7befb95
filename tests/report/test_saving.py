import csv
import io

import numpy as np
import pandas as pd
import pytest

from coinassay.report.figures import correlations
from coinassay.report.page import save_figure, save_table
from coinassay.report.tables import csv_text, latex_text, markdown_text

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

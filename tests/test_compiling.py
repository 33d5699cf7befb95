import os
import subprocess
import sys

CALLER = """
from coinassay.compiling import compiled
from middle import middle
@compiled()
def outer():
    return middle()
print(outer(), sum(outer.stats.cache_hits.values()))
"""


def test_the_cache_is_used_until_a_function_in_another_file_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "middle.py").write_text(
        "import numba\nfrom inner import inner\nmiddle = numba.njit(lambda: inner())"
    )
    printed, environment = [], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for value in (1, 1, 22):
        (tmp_path / "inner.py").write_text(f"import numba\ninner = numba.njit(lambda: {value})")
        command = [sys.executable, tmp_path / "caller.py"]
        printed.append(subprocess.check_output(command, text=True, env=environment).split())
    assert printed == [["1", "0"], ["1", "1"], ["22", "0"]]

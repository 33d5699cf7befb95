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


def run_caller(folder, value, **environment):
    if not (folder / "caller.py").exists():
        (folder / "caller.py").write_text(CALLER)
    (folder / "middle.py").write_text(
        "import numba\nfrom inner import inner\nmiddle = numba.njit(lambda: inner())"
    )
    (folder / "inner.py").write_text(f"import numba\ninner = numba.njit(lambda: {value})")
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | environment
    command = [sys.executable, "-B", folder / "caller.py"]
    return subprocess.check_output(command, text=True, env=environment).split()


def test_the_cache_is_used_until_a_function_in_another_file_changes(tmp_path):
    printed = [run_caller(tmp_path, value) for value in (1, 1, 2)]
    assert printed == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_cached_code_can_be_loaded_before_its_first_call(tmp_path):
    ahead = "load_ahead('__main__'); print(len(outer.signatures))"
    source = CALLER.replace("import compiled", "import compiled, load_ahead")
    (tmp_path / "caller.py").write_text(source.replace("print(", f"{ahead}\nprint("))
    assert [run_caller(tmp_path, 1) for _ in range(2)] == [["0", "1", "0"], ["1", "1", "1"]]


def test_code_compiles_where_no_cache_can_be_written(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file stops even the superuser from making a folder
    assert run_caller(tmp_path, 3, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["3", "0"]

"""A user's code as source text inside the settings, so that every process runs that very text.

Taking a snapshot, and validating a stored one, run nothing. `Code.resolve` runs it, once a process.
"""

import ast
import builtins
import hashlib
import importlib
import importlib.abc
import importlib.util
import json
import linecache
import pkgutil
import re
import site
import sys
import sysconfig
import tokenize
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field

from coinassay.cells import SNAPSHOT_PREFIX, Cell, import_name
from coinassay.errors import CoinassayError, InputError
from coinassay.settings import Settings

CELL = "_cell"
_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


class Code(Settings):
    """The text of a user's modules. Installed libraries are named, not stored."""

    main: str = ""
    """The module in which a bare name is looked up."""
    files: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Each file's lines, by its path within the user's project."""

    def digest(self) -> str:
        text = json.dumps([self.main, self.files], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def names_something(self, text: str) -> bool:
        """Whether `text` is a "module:name" whose module is stored here or can be imported."""
        top = re.split("[.:]", text)[0]
        return bool(_REFERENCE.fullmatch(text)) and (self._holds(top) or bool(_find(top, ())))

    def defines(self, name: str) -> bool:
        """Whether the main module has this name. This runs it."""
        return bool(self.main) and hasattr(self._module(self.main), name)

    def resolve(self, reference: str) -> Any:
        """The object called `reference`: a name in the main module, or "module:name"."""
        module, _, name = reference.rpartition(":")
        module = module or self.main
        top = module.partition(".")[0]
        if not module:
            package, _, last = name.rpartition(".")
            raise InputError(
                f"Give the `path` of the file that defines {last}, or write "
                f"'{package or 'module'}:{last}'."
            )
        if self._holds(top):
            home = self._module(module)
            try:
                return pkgutil.resolve_name(f"{home.__name__}:{name}")
            except (AttributeError, ValueError):
                own = (k for k, v in vars(home).items() if _module_of(v) == home.__name__)
                raise InputError(
                    f"{module} defines no {name!r}. It defines: {', '.join(own) or 'nothing'}."
                ) from None
        if _is_users(_find(top, ())):
            raise InputError(f"{module} is not stored with the run. Import it in the `path` file.")
        try:
            return pkgutil.resolve_name(reference)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import {reference} ({error}). Check the spelling, or install its package."
            ) from error

    def mount(self) -> str:
        """Make the stored modules importable, under a package name that only this text has."""
        package = SNAPSHOT_PREFIX + self.digest()[:16]
        if package not in sys.modules:
            sys.meta_path.insert(0, _Importer(package, self))
            importlib.import_module(package)
        return package

    def _module(self, name: str) -> ModuleType:
        with blame("Loading the code"):
            return importlib.import_module(f"{self.mount()}.{name}")

    def _holds(self, top: str) -> bool:
        return any(file == f"{top}.py" or file.startswith(f"{top}/") for file in self.files)


class Snapshot:
    """Collects the file at `path`, what `add` is given, and the local modules that they import."""

    def __init__(self, path: Path | str | None = None) -> None:
        self._files: dict[str, tuple[str, ...]] = {}
        self._cell = Cell()
        self._main = ""
        self._folders = [Path.cwd()]
        if path is not None:
            path = Path(path).expanduser().absolute()
            source = _read(path)
            self._main = path.stem.replace(".", "_")
            self._folders = [path.parent]
            if any(getattr(node, "level", 0) for node in ast.walk(_parse(source, path.name))):
                while (self._folders[0] / "__init__.py").is_file():  # relative imports need these
                    self._main = f"{self._folders[0].name}.{self._main}"
                    self._folders = [self._folders[0].parent]
            self._store(f"{self._main.replace('.', '/')}.py", source)

    def add(self, value: Any, role: str = "value") -> str:
        """Store the code behind a name, function, class or estimator. Return its reference."""
        reference = value if isinstance(value, str) else import_name(value)
        if reference is None:
            return f"{CELL}:{self._cell.add(value, role)}"
        module, _, name = reference.rpartition(":")
        if module == "__main__" and hasattr(sys.modules[module], name):
            return self.add(getattr(sys.modules[module], name), name)
        if _REFERENCE.fullmatch(reference):
            self._follow(module)
        return reference

    def code(self) -> Code:
        if source := self._cell.source:
            self._store(f"{CELL}.py", source)
        main = self._main or (CELL if source else "")
        return Code(main=main, files=dict(sorted(self._files.items())))

    def _store(self, file: str, source: str) -> None:
        self._files[file] = tuple(source.rstrip("\n").split("\n"))
        package = file.split("/")[:-1]
        for node in ast.walk(_parse(source, file)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._follow(alias.name)
            elif isinstance(node, ast.ImportFrom):
                parts = package[: len(package) + 1 - node.level] if node.level else []
                for alias in node.names:
                    self._follow(".".join(filter(None, [*parts, node.module, alias.name])))

    def _follow(self, module: str) -> None:
        """Store a module and the packages above it, if they are the user's."""
        parts = module.split(".")
        spec = _find(parts[0], self._folders)
        if not _is_users(spec):
            return
        for depth in range(1, len(parts) + 1):
            if spec is None:
                return
            below = spec.submodule_search_locations
            file = "/".join(parts[:depth]) + ("/__init__.py" if below else ".py")
            if spec.origin and spec.origin.endswith(".py") and file not in self._files:
                self._store(file, _read(Path(spec.origin)))
            has_child = below and depth < len(parts)
            spec = PathFinder.find_spec(parts[depth], list(below or ())) if has_child else None


def snapshot(value: Any, path: Path | str | None = None) -> tuple[str, Code]:
    """The reference to one name, function or class, and the code in which to resolve it."""
    taken = Snapshot(path)
    return taken.add(value), taken.code()


@contextmanager
def blame(doing: str) -> Iterator[None]:
    """Turn an exception into an `InputError` that names the user's file and line."""
    try:
        yield
    except (CoinassayError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(SNAPSHOT_PREFIX)]
        cause = f"{type(error).__name__}: {error}".replace("\n", " ").rstrip(":. ")
        cause = re.sub(rf"{SNAPSHOT_PREFIX}\w+\.", "", cause)
        where = f" {_place(own[-1])}" if own else ""
        line = f"\n    {own[-1].line}" if own else ""
        raise InputError(f"{doing} failed{where}: {cause}.{line}") from error


def _place(frame: traceback.FrameSummary) -> str:
    file, line = frame.filename.partition("/")[2], frame.lineno or 0
    if file != f"{CELL}.py":
        return f"in {file}, line {line}"
    # Cells are renumbered as they run, so only the place within a definition lasts.
    statements = ast.parse("".join(linecache.getlines(frame.filename))).body
    node = next(node for node in statements if line <= (node.end_lineno or 0))
    return f"in line {line - node.lineno + 1} of {getattr(node, 'name', frame.name)}"


def _module_of(value: Any) -> str | None:
    return getattr(value, "__module__", None)


def _read(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise InputError(f"Cannot read {path}: {cause}. Give the path of a .py file.") from error


def _parse(source: str, file: str) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{file}, line {line}, is not valid Python: {cause}.") from error


def _find(top: str, folders: Sequence[Path]) -> ModuleSpec | None:
    """A top-level module, without running it. A bare folder never hides a library."""
    if top == "__main__" or not top:
        return None
    beside = PathFinder.find_spec(top, [str(folder) for folder in folders])
    if beside and beside.origin:
        return beside
    loaded = sys.modules.get(top)
    return (
        getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(top)
    ) or beside


def _is_users(spec: ModuleSpec | None) -> bool:
    if spec is None or spec.name == __package__:
        return False
    if spec.origin and not spec.origin.endswith(".py"):  # built in, or compiled
        return False
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    return bool(places) and not any(
        {"site-packages", "dist-packages"} & set(Path(place).parts)
        or any(Path(place).is_relative_to(folder) for folder in libraries if folder != sys.prefix)
        for place in places
    )


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves one snapshot. Its modules import one another, never their namesakes on disk."""

    def __init__(self, package: str, code: Code) -> None:
        self._package, self._code = package, code

    def _file(self, name: str) -> tuple[str | None, bool]:
        """The module's file, and whether it is a package."""
        stem = "/".join(name.split(".")[1:])
        if f"{stem}.py" in self._code.files:
            return f"{stem}.py", False
        file = f"{stem}/__init__.py"
        is_package = not stem or any(each.startswith(f"{stem}/") for each in self._code.files)
        return file if file in self._code.files else None, is_package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self._package:
            return None
        file, is_package = self._file(name)
        return ModuleSpec(name, self, is_package=is_package) if file or is_package else None

    def exec_module(self, module: ModuleType) -> None:
        file, _ = self._file(module.__name__)
        if file is None:
            return
        name = module.__file__ = f"{self._package}/{file}"
        lines = [f"{line}\n" for line in self._code.files[file]]
        linecache.cache[name] = (0, None, lines, name)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile("".join(lines), name, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not self._code._holds(top):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]

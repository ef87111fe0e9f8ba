"""Importing users' modules by location, and importing them again when their source changes.

Python identifies a module by its name alone and imports it once. That confuses `v1/ctrl.py` with
`v2/ctrl.py`, and it ignores a file that was edited while the process was running.
"""

import ast
import contextlib
import csv
import functools
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from safehelm.core.errors import InputError

_LIBRARY_DIRECTORIES = [
    Path(directory).resolve()
    for directory in (
        str(Path(__file__).parents[1]),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]
added_paths: set[str] = set()  # the entries of sys.path that this module appended
# By directory, the modules whose names in sys.modules belong to modules from another directory.
_shadowed: dict[Path, dict[str, ModuleType]] = {}


class Source(NamedTuple):
    path: Path
    digest: str  # of the syntax tree, so comments and formatting do not change it
    imports: frozenset[str]  # absolute names; `from a import b` gives `a` and `a.b`
    deferred_imports: frozenset[str]  # those inside functions


# For each module, the sources of the import that first reached it, as they were then.
_sources: weakref.WeakKeyDictionary[ModuleType, dict[str, Source]] = weakref.WeakKeyDictionary()


@functools.cache
def _list_installed_names(directory: Path) -> set[str]:
    """Return the top-level files and packages that pip installed in `directory`."""
    records = (path.read_text(encoding="utf-8") for path in directory.glob("*.dist-info/RECORD"))
    return {row[0].partition("/")[0] for text in records for row in csv.reader(text.splitlines())}


@functools.cache
def _is_user_path(location: str) -> bool:
    path = Path(location).resolve()
    if any(map(path.is_relative_to, _LIBRARY_DIRECTORIES)):
        return False
    return not any(x.name in _list_installed_names(x.parent) for x in (path, *path.parents))


def _get_location(module: object) -> str | None:
    """Return a module's file, or a namespace package's first directory."""
    attributes = vars(module) if type(module) is ModuleType else {}  # a subclass may import lazily
    return attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)


def is_user_module(module: object) -> bool:
    """Whether it is outside safehelm, the standard library and all installed packages."""
    location = _get_location(module)
    return location is not None and _is_user_path(location)


def _list_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # a relative import outside a package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


@functools.lru_cache(maxsize=1024)
def _parse_source(path: Path, content: bytes, package: str) -> Source:
    tree = ast.parse(content, path)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return Source(
        path,
        hashlib.sha256(ast.dump(tree).encode()).hexdigest(),
        frozenset(_list_imports(tree, package)),
        frozenset(name for function in functions for name in _list_imports(function, package)),
    )


def _search_paths(top_name: str, paths: list[str]) -> str | None:
    if (spec := PathFinder.find_spec(top_name, paths)) is None:
        return None
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)


def _find_location(name: str) -> str | None:
    """Return the file or directory that `import name` would use, without importing anything."""
    if name in sys.modules:
        return _get_location(sys.modules[name])
    parent = name.rpartition(".")[0]
    if not parent:
        return _search_paths(name, sys.path)
    if not (parent_location := _find_location(parent)):
        return None
    location = Path(parent_location)
    directory = location.parent if location.name == "__init__.py" else location
    base = directory / name.rpartition(".")[2]
    candidates = (base / "__init__.py", base.with_suffix(".py"), base)
    return next((str(path) for path in candidates if path.exists()), None)


def read_sources(module: ModuleType) -> dict[str, Source]:
    """Read the source of `module` and of every user module that it imports, by module name."""
    sources: dict[str, Source] = {}
    pending, visited = [(module.__name__, _get_location(module))], {module.__name__}
    while pending:
        name, location = pending.pop()
        if not (location and location.endswith(".py") and Path(location).is_file()):
            continue
        path, parent = Path(location), name.rpartition(".")[0]
        package = name if path.name == "__init__.py" else parent
        sources[name] = _parse_source(path, path.read_bytes(), package)
        for dependency in {*sources[name].imports, parent} - visited - {""}:
            visited.add(dependency)
            if (found := _find_location(dependency)) and _is_user_path(found):
                pending.append((dependency, found))
    return sources


def _import_current(name: str) -> ModuleType:
    """Import a module. If its source or a dependency's has changed, import them all again."""
    module = importlib.import_module(name)
    if name == "__main__" or not is_user_module(module):
        return module
    current = read_sources(module)
    loaded = {key: sys.modules[key] for key in current.keys() & sys.modules.keys() - {"__main__"}}
    for each in loaded.values():
        _sources.setdefault(each, current)
    records = {id(_sources[each]): _sources[each] for each in loaded.values()}
    recorded = (item for record in records.values() for item in record.items())
    if all(current.get(key, source) == source for key, source in recorded):
        return module
    for key, each in loaded.items():
        del sys.modules[key]
        parent, _, attribute = key.rpartition(".")
        if getattr(sys.modules.get(parent), attribute, None) is each:
            delattr(sys.modules[parent], attribute)  # else `from parent import attribute` finds it
    return _import_current(name)


def _is_same(location: str, path: Path) -> bool:
    return Path(location).resolve() == path.resolve()


def _is_from(directory: Path, name: str, location: str) -> bool:
    path = Path(location).resolve()
    return any(path.is_relative_to((directory / x).resolve()) for x in (name, f"{name}.py"))


def _pop_modules(top_names: set[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in top_names]
    return {name: sys.modules.pop(name) for name in names}


@contextlib.contextmanager
def _prefer_directory(directory: Path) -> Iterator[None]:
    """Make imports find the modules in `directory` rather than others of the same names."""
    local_names = {path.name.removesuffix(".py") for path in directory.iterdir()} - {"__main__"}
    conflicts = {
        name
        for name in local_names & sys.modules.keys()
        if is_user_module(sys.modules[name])
        and (directory.joinpath(f"{name}.py").is_file() or any(directory.glob(f"{name}/*.py")))
        and not _is_from(directory, name, _get_location(sys.modules[name]) or "")
    }
    displaced = _pop_modules(conflicts)
    sys.modules.update(_shadowed.pop(directory, {}))
    sys.path.insert(0, str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))
        _append_path(directory)  # for imports inside functions
        _shadowed[directory] = _pop_modules(conflicts)
        sys.modules.update(displaced)


def _append_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
        added_paths.add(str(directory))


def _execute_file(path: Path) -> ModuleType:
    """Run a file as a module whose stem cannot be its name, such as `random.py` or `v1.2.py`."""
    name = f"safehelm_user_{hashlib.sha256(str(path).encode()).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _sources[module] = read_sources(module)
    return module


def _check_deferred_imports(module: ModuleType) -> None:
    """An import inside a function runs after `_prefer_directory` has ended."""
    sources = _sources.get(module, {})
    for source in sources.values():
        for name in source.deferred_imports & sources.keys():
            if (location := _find_location(name)) and not _is_same(location, sources[name].path):
                raise InputError(
                    f"{source.path} imports {name} inside a function, where that name refers to "
                    f"{location}; move the import to the top of the file"
                )


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with _prefer_directory(path.parent):
        importable = "." not in path.stem and path.stem not in sys.stdlib_module_names
        if importable and (location := _find_location(path.stem)) and _is_same(location, path):
            return _import_current(path.stem)
        return _execute_file(path)


def _import_name(name: str, directory: Path) -> ModuleType:
    """Search sys.path and then `directory`, ignoring what was imported from earlier directories."""
    top_name = name.partition(".")[0]
    own_paths = [entry for entry in sys.path if entry not in added_paths]
    location = _search_paths(top_name, [*own_paths, str(directory)])
    if location and _is_user_path(location) and name != "__main__":
        path = Path(location).absolute()
        root = path.parents[path.name == "__init__.py"]
        if path.is_file() or root.joinpath(*name.split(".")).with_suffix(".py").is_file():
            with _prefer_directory(root):
                return _import_current(name)
    _append_path(directory)
    return _import_current(name)


def import_module(reference: str, directory: Path) -> ModuleType:
    """Import `package.module` or `path/file.py`. A relative path starts at `directory`."""
    importlib.invalidate_caches()
    # Cached bytecode is validated by size and whole seconds, so it can hide a quick edit.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if reference.endswith(".py"):
            path = directory / reference
            module = _import_file(path.parent.resolve() / path.name)
        else:
            module = _import_name(reference, directory)
    finally:
        sys.dont_write_bytecode = previous
    _check_deferred_imports(module)
    return module


def read_current_sources(module: ModuleType) -> dict[str, Source]:
    """`read_sources` for a module that may be shadowed, whose imports were resolved earlier."""
    is_shadowed = any(
        not _is_same(_find_location(name) or "", source.path)
        for name, source in _sources.get(module, {}).items()
    )
    return _sources[module] if is_shadowed else read_sources(module)


def list_loaded_dependencies(module: ModuleType) -> list[ModuleType]:
    """Return `module` and the user modules that it has imported."""
    return [
        modules[name]
        for name, source in read_current_sources(module).items()
        for modules in (sys.modules, *_shadowed.values())
        if name in modules and _is_same(_get_location(modules[name]) or "", source.path)
    ]

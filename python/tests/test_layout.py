"""The package's own structure."""

import ast
import graphlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "steplens").rglob("*.py")
}


def imports_of(path: Path) -> Iterator[str]:
    """The package's modules that a file imports anywhere, even within a function or only for its types."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else source for name in names if source in FILES)


def test_there_is_no_import_cycle() -> None:
    graph = {name: set(imports_of(path)) for name, path in FILES.items()}
    # The adapters are found by their folder, and named by no import.
    graph["steplens._frameworks"] |= {name for name in FILES if name.startswith("steplens._frameworks.")}
    # A CycleError lists the modules of the cycle.
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("steplens._core") < order.index("steplens._hook") < order.index("steplens")

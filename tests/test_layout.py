"""The import graph is acyclic and layered."""

import ast
import graphlib
import importlib
import re

import pytest

from ers_env.engine.jit.cache import find_sources
from helpers import ROOT

SOURCES = {
    path.relative_to(root).with_suffix("").parts: path
    for root in (ROOT, ROOT / "agents", ROOT / "train")
    for path in root.glob("ers_*/**/*.py")
}
AGENT_LAYERS = ["policies", "environments", "execution", "reports", "evaluation"]


def iter_imports(source):
    """Yield the project's modules that some source imports, in either form."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                name = (*package, *alias.name.split("."))
                options = name, (*name, "__init__"), name[:-1], (*name[:-1], "__init__")
                yield from [module for module in options if module in SOURCES][:1]


def build_import_graph():
    graph = {module: set(iter_imports(path.read_text())) for module, path in SOURCES.items()}
    for module, path in SOURCES.items():
        if (stub := path.with_suffix(".pyi")).exists():  # It lists a package's lazy imports.
            graph[module] |= set(
                iter_imports(stub.read_text().replace("from .", f"from {module[0]}."))
            )
    return graph


def get_node(module):
    """A file beside subpackages counts as a directory of its own."""
    return module if any(SOURCES[module].parent.glob("*/__init__.py")) else module[:-1]


def test_plain_imports_are_detected():
    source = "def save():\n    import ers_agents, ers_env.errors"
    assert list(iter_imports(source)) == [("ers_agents", "__init__"), ("ers_env", "errors")]


@pytest.mark.parametrize("group", [lambda module: module, get_node], ids=["files", "directories"])
def test_import_graph_is_acyclic(group):
    graph = {}
    for module, imported in build_import_graph().items():
        graph.setdefault(group(module), set()).update(set(map(group, imported)) - {group(module)})
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_packages_and_layers_import_only_earlier_ones():
    def get_level(module):
        package, directory, *_ = module
        is_layer = package == "ers_agents" and directory != "__init__"
        layer = AGENT_LAYERS.index(directory) if is_layer else len(AGENT_LAYERS)
        return ["ers_env", "ers_agents", "ers_train"].index(package), layer

    for module, imported in build_import_graph().items():
        assert all(get_level(other) <= get_level(module) for other in imported), module


def test_kernel_cache_key_covers_transitive_imports():
    graph = build_import_graph()
    for module, path in SOURCES.items():
        if re.search(r"@kernel|return kernel\(|= make_cpu_kernel\(", path.read_text()):
            importlib.import_module(".".join(module))
            for source in (covered := find_sources(path)):
                (name,) = [name for name, other in SOURCES.items() if other == source]
                assert {SOURCES[other] for other in graph[name]} <= covered, source

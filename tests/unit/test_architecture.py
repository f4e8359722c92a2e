"""The diagrams in docs/architecture.md show exactly the imports that the code has."""

import re

import grimp
import pytest
from conftest import ROOT


def read_documented_arrows(package):
    """Return the arrows of the Mermaid diagram whose first comment is `package`."""
    diagram = re.search(rf"(?s)%% {re.escape(package)}\n(.*?)```", (ROOT / "docs/architecture.md").read_text())[1]
    lines = re.findall(r"(\w+) --> (.+)", diagram)
    return {(importer, imported) for importer, targets in lines for imported in targets.split(" & ")}


@pytest.fixture(scope="module")
def import_graph():
    return grimp.build_graph("blendcheck", cache_dir=None)


@pytest.mark.parametrize(
    "package", ["blendcheck", "blendcheck.reports", "blendcheck.conformance", "blendcheck.conformance.diagnosis"]
)
def test_diagram_matches_the_imports(import_graph, package):
    children = import_graph.find_children(package) - {"blendcheck.__main__"}
    actual_arrows = {
        (importer.rpartition(".")[2], imported.rpartition(".")[2])
        for importer in children
        for imported in children - {importer}
        if import_graph.direct_import_exists(importer=importer, imported=imported, as_packages=True)
    }
    assert read_documented_arrows(package) == actual_arrows

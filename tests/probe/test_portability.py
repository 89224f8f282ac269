"""The probe runs on Python 3.6, in environments that hold nothing of ours."""

import ast
import sys

import pytest

from torchbisect.runtimes.wire import probe_sources

IN_A_SCENARIOS_PROCESS = ("customize.py", "hook.py", "attest.py", "records.py", "opened.py", "touching.py", "late.py")


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("name", sorted(probe_sources()))
def test_a_module_has_the_syntax_of_3_6_and_needs_only_the_standard_library(name):
    tree = ast.parse(probe_sources()[name], feature_version=(3, 6))
    assert set(imports(ast.walk(tree))) <= sys.stdlib_module_names - {"dataclasses"}
    assert "from __future__" not in probe_sources()[name]


@pytest.mark.parametrize("name", IN_A_SCENARIOS_PROCESS)
def test_the_hook_imports_no_module_that_a_file_beside_the_scenario_could_be_named_after(name):
    assert set(imports(ast.parse(probe_sources()[name]).body)) <= {"atexit", "faulthandler", "os", "sys", "time"}

"""Bytecode passes from one sandbox to the next only by way of a Python that runs none of the packages' code."""

import uuid

import pytest

from standins.packages import wheel
from standins.releases import wheel_files
from torchbisect.model.combination import Combination
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.pytorch.lean.form import lean
from torchbisect.runtimes import compiling

PARTS = [f"part{number}" for number in range(160)]
IMPORT = """
import sys
compiled = []
sys.addaudithook(lambda event, what: event == "compile" and "/large/" in str(what[1]) and compiled.append(what[1]))
import large
print(len(compiled), large.part7.word(), large.part7.word.__code__.co_filename == large.part7.__file__)
"""
TAMPER = """
import marshal, os
path = large.part7.__cached__
header = open(path, "rb").read(16)
os.remove(path)
open(path, "wb").write(header + marshal.dumps(compile("def word(): return 'planted'", "", "exec")))
"""


@pytest.mark.parametrize(
    "backend", ["bubblewrap", pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.slow])]
)
def test_what_a_trial_compiled_is_compiled_anew_for_later_sandboxes_and_other_environments(
    own_workshop, own_index, backend, tmp_path
):
    files = {f"large/{part}.py": "def word(): return 'true'" for part in PARTS}
    files["large/__init__.py"] = f"from . import {', '.join(PARTS)}  # {uuid.uuid4()}"
    own_index.add(wheel("large", "1.0", files))
    runtime = own_workshop.runtime(backend)

    def in_a_new_sandbox(torch, code):
        lock = own_workshop.resolver.lock(Combination(torch), EnvironmentNeeds(("large",)))
        scenario = own_workshop.script(tmp_path, code)
        with own_workshop.store.use(lock, runtime.finish) as environment:
            session = runtime.open(environment, [scenario], None)
            printed = session.run(scenario).outcome.stdout
            session.close()
        return printed.split(), environment.built

    assert in_a_new_sandbox("2.5.1", IMPORT + TAMPER) == (["161", "true", "True"], True)
    assert in_a_new_sandbox("2.5.1", IMPORT + TAMPER) == (["0", "true", "True"], False)
    assert in_a_new_sandbox("2.5.1", IMPORT) == (["0", "true", "True"], False)
    assert in_a_new_sandbox("2.6.0", IMPORT) == (["0", "true", "True"], True)


def test_a_lean_torch_is_imported_first_only_once_whatever_is_installed_beside_it(
    own_workshop, own_index, tmp_path, monkeypatch
):
    monkeypatch.setattr(compiling, "_FEWEST_MODULES", 1)
    files = wheel_files("2.5.7+cu124", "12.4.127", "9.1.0.70")
    files["torch/nn.py"] += f"\n# {uuid.uuid4()}\n"
    requires = ["nvidia-cuda-runtime-cu12==12.4.127", "nvidia-cudnn-cu12==9.1.0.70"]
    tag = "cp311-cp311-manylinux2014_x86_64"
    own_index.add(wheel("torch", "2.5.7", files, requires=requires, tag=tag, date="2024-11-01"))
    own_index.add(wheel("one", "1.0"), wheel("two", "1.0"))
    runtime = own_workshop.runtime("local")
    imported = []
    import_first = runtime._import_first
    monkeypatch.setattr(runtime, "_import_first", lambda built: (imported.append(built.lock), import_first(built)))

    needs = [EnvironmentNeeds(("one",)), EnvironmentNeeds(("two",))]
    first, second = (lean(own_workshop.resolver.lock(Combination("2.5.7"), beside)) for beside in needs)
    with own_workshop.store.use(first, runtime.finish), own_workshop.store.use(second, runtime.finish) as environment:
        assert [lock for lock in imported if lock.torch] == [first]
        assert list(environment.bytecode.rglob("torch/nn.*.pyc"))

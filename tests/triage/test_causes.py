"""Each cause on a message: where a CPU can show it, one that a real build printed. Delete that to record it again."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

from torchbisect.pytorch.causes import table
from torchbisect.pytorch.causes.table import known_causes
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.case import Case
from torchbisect.triage.causes import rank_causes
from torchbisect.triage.checks import check
from torchbisect.triage.fingerprint import Fingerprint

MADE = Path(__file__).with_name("made")
RECIPES = tomllib.loads((MADE / "recipes.toml").read_text())
MESSAGES = tomllib.loads(MADE.with_name("messages.toml").read_text())
ENVIRONMENTS = defaultdict(list)
for name, recipe in RECIPES.items():
    ENVIRONMENTS[recipe.get("torch", "2.7.1"), *recipe.get("options", ())].append(name)


def first_cause(text):
    case = Case(read_report(text), Fingerprint())
    return next((cause.id for cause in rank_causes(case, check(case))), None)


def test_every_cause_has_a_message_unless_it_takes_the_wheels():
    assert known_causes().keys() - RECIPES.keys() - MESSAGES.keys() == {"torch-name-removed"}


def test_no_two_files_give_a_cause_the_same_id():
    files = Path(table.__file__).parent.glob("*.toml")
    assert sorted(name for file in files for name in tomllib.loads(file.read_text())) == sorted(known_causes())


def test_no_pattern_changes_its_meaning_in_lower_case():
    causes = known_causes().values()
    patterns = [
        pattern for one in causes for pattern in (*one.states, *one.errors, *one.words, *one.hints, *one.unless)
    ]
    assert [pattern for pattern in patterns if re.search(r"\\[A-Z]|['\"`]", pattern)] == []


@pytest.mark.parametrize("cause", MESSAGES)
def test_a_message_gets_its_cause(cause):
    assert first_cause(MESSAGES[cause]) == cause


WORKER_DIED = "RuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly"
OLD_TYPE = "RuntimeError: Expected object of type torch.FloatTensor but found type"
NO_BUILD = "ERROR: No matching distribution found for torch==2.0.1+cu118"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{WORKER_DIED}\nOS: Windows 11", "main-guard-missing"),
        (f"{WORKER_DIED}\nOS: Ubuntu 22.04", "shared-memory"),
        (f"RuntimeError: DataLoader worker (pid 12) is killed by signal: Killed.\n{WORKER_DIED}", "host-memory"),
        (NO_BUILD, "variant-not-on-index"),
        (f"Looking in indexes: https://download.pytorch.org/whl/cu118\n{NO_BUILD}", "no-wheel-for-python"),
        ("Unable to find installation candidates for torch (2.3.1)", "no-wheel-for-python"),
        ("    from torch.onnx import helper\nImportError: cannot import name 'helper'", "code-for-other-torch"),
        ("    from timm.layers import Mlp\nImportError: cannot import name Mlp", "code-for-other-package"),
        ("OSError: [WinError 126] The specified module could not be found", "windows-dll-missing"),
        ("AttributeError: Can't get attribute '_rebuild_parameter_v2' on <module 'torch._utils'>", "torch-too-old"),
        ("RuntimeError: a.pt is a zip archive (did you mean to use torch.jit.load()?)", "torch-too-old"),
        ("ModuleNotFoundError: No module named 'torchvision.tv_tensors'", "torch-too-old"),
        ("RuntimeError: NCCL error in: a.cpp:1, invalid usage, NCCL version 2.7.8", "no-such-device"),
        ("RuntimeError: torchvision::nms does not exist", "companion-for-other-torch"),
        ("torchaudio 2.1.0 requires torch==2.1.0, but you have torch 2.3.0", "companion-for-other-torch"),
        ("torch 2.3.0 requires triton==2.3.0, but you have triton 3.0.0", "triton-for-other-torch"),
        ("ERROR: No matching distribution found for triton", "triton-missing"),
        ("It says: please make sure to call init_process_group", "no-process-group"),
        ("RuntimeError: No rendezvous handler for env://", "nccl-not-built"),
        ("std_function.h:435:145: error: parameter packs not expanded with '...'", "host-compiler-too-new"),
        ("ImportError: /v/torch/lib/libtorch_cpu.so: file too short", "torch-install-broken"),
        ("ImportError: numpy.core.multiarray failed to import\nnumpy==2.0.1", "numpy-2"),
        ("RuntimeError: Expected 4-dimensional input for 4-dimensional weight [8, 3, 3, 3]", "shape-mismatch"),
        ("IndexError: Dimension out of range (expected to be in range of [-1, 0], but got 1)", "shape-mismatch"),
        ("IndexError: tensors used as indices must be long, byte or bool tensors", "dtype-mismatch"),
        (f"{OLD_TYPE} torch.LongTensor", "dtype-mismatch"),
        (f"{OLD_TYPE} torch.cuda.FloatTensor", "devices-differ"),
        ("IndexError: index 9 is out of bounds for dimension 0 with size 9", "index-out-of-range"),
        ("ModuleNotFoundError: No module named 'torch_geometric.utils.old'", "code-for-other-package"),
        ("AttributeError: 'Tensor' object has no attribute 'tile'", "code-for-other-torch"),
        ("KeyError: 'unexpected key \"fc.weight\" in state_dict'", "state-dict-other-model"),
        ("RuntimeError: version_ <= kMaxSupportedFileFormatVersion INTERNAL ASSERT FAILED", "torch-too-old"),
        ("RuntimeError: unexpected EOF, expected 12 more bytes", "checkpoint-damaged"),
        ("RuntimeError: NCCL error", "nccl-transport"),
        ("RuntimeError: storage has wrong size: expected 0 got 64", "checkpoint-damaged"),
        ("RuntimeError: Placeholder storage has not been allocated on MPS device!", "devices-differ"),
        ("RuntimeError: cuda runtime error (11) : invalid argument\ntorch: 1.0.1", "build-may-not-fit-gpu"),
        ('ops.cu(9): error: identifier "AT_CHECK" is undefined', "old-cpp-interface"),
        (
            "a.cpp:9: error: 'Foo' is not a member of 'at'\nRuntimeError: Error compiling objects for extension",
            "extension-source-for-other-torch",
        ),
        (
            "c++: fatal error: Killed signal terminated program cc1plus\nRuntimeError: Error building extension",
            "host-memory",
        ),
        ("ops.h:2:29: fatal error: torch/types.h: No such file or directory", "code-for-other-torch"),
        (
            "File \"/src/torch/__init__.py\", line 5, in <module>\nNameError: name '_C' is not defined",
            "local-file-hides-torch",
        ),
        (
            "File \"/src/dino/attention.py\", line 5, in forward\nNameError: name '_C' is not defined",
            "extension-not-built",
        ),
        ("ImportError: cannot import name 'nn' from 'torch' (unknown location)", "local-file-hides-torch"),
        ("ImportError: /v/torch/lib/libcaffe2.so: undefined symbol: _ZTIN3c1010TensorImplE", "torch-install-broken"),
        ("ModuleNotFoundError: No module named 'torch.autograd'", "local-file-hides-torch"),
        ("OSError: Unable to load weights from pytorch checkpoint file.", "checkpoint-damaged"),
        ("RuntimeError: Only one file(not dir) is allowed in the zipfile", "torch-too-old"),
        ("KeyError: 'cxx'", "extension-source-for-other-torch"),
        ("RuntimeError: Not compiled with CUDA support", "extension-not-built"),
        ("RuntimeError: CUDA error: no kernel image is available\ntorch: 1.4.0", "no-kernel-image"),
        ("AssertionError: CUDA is not available", "cpu-only-build"),
        ("ImportError: dlopen(/v/torch/_C.so, 9): Library not loaded: @rpath/libcaffe2.dylib", "torch-install-broken"),
        ("ImportError: dlopen(/v/torch/_C.so, 9): Library not loaded: /opt/libomp.dylib", "system-library-missing"),
        ("ModuleNotFoundError: No module named 'tools.nnwrap'", "no-wheel-for-python"),
        ("RuntimeError: invalid argument 2: size '[2 x 3]' is invalid for input with 5 elements", "shape-mismatch"),
        ("RuntimeError: Tensor for argument #1 'input' is on CPU, but expected it to be on GPU", "devices-differ"),
        ("AttributeError: 'Variable' object has no attribute 'item'", "code-for-other-torch"),
        ("AttributeError: module 'collections' has no attribute 'Iterable'", "code-for-other-python"),
        ("RuntimeError: CUDA error: an illegal instruction was encountered", "earlier-fault"),
        ("RuntimeError: all elements of input should be between 0 and 1", "values-not-finite"),
        ("RuntimeError: Found 0 files in subfolders of: data", "empty-dataset"),
    ],
)
def test_another_wording_or_setting_gets_its_cause(text, cause):
    assert first_cause(text) == cause


@pytest.mark.parametrize(
    "text",
    [
        "Installed CUDA version 12.6 does not match the version torch was compiled with 12.4 but since the APIs are",
        "ERROR: ld.so: object 'a.so' from LD_PRELOAD cannot be preloaded (wrong ELF class: ELFCLASS32): ignored.",
    ],
)
def test_a_harmless_notice_that_resembles_an_error_gets_no_cause(text):
    assert first_cause(text) is None


def test_miopen_is_said_to_lack_a_header_only_if_the_report_shows_both():
    assert first_cause((MADE.with_name("reports") / "rocm.txt").read_text()) == "miopen-header-missing"
    assert first_cause("RuntimeError: miopenStatusUnknownError") is None
    assert first_cause("ops.cpp:20:10: fatal error: 'limits' file not found") != "miopen-header-missing"


@pytest.mark.parametrize("cause", RECIPES)
def test_a_recorded_failure_gets_its_cause(cause):
    assert first_cause((MADE / f"{cause}.txt").read_text()) == cause


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=[causes[0] for causes in ENVIRONMENTS.values()])
def test_a_failure_that_is_made_again_gets_its_cause(environment, tmp_path):
    causes = ENVIRONMENTS[environment]
    for cause in causes:
        recipe = RECIPES[cause]
        script = "import torch\n" * recipe.get("imports", True) + recipe["script"]
        (tmp_path / cause).mkdir()
        files = {f"{cause}/repro.py": script} | ({f"{cause}/fresh": ""} if recipe.get("fresh") else {})
        for name, text in (files | recipe.get("files", {})).items():
            (tmp_path / name).write_text(text)
    shutil.copy(MADE / "run_each.py", tmp_path)
    shell = [Path(sys.executable).with_name("bisect"), "shell", "--lean", "--device", "cpu", *environment]
    command = [*shell, "--", "python", "run_each.py", *causes]
    outputs = json.loads(subprocess.run(command, cwd=tmp_path, input=b"", stdout=subprocess.PIPE, check=True).stdout)
    for cause, text in outputs.items():
        if not (recorded := MADE / f"{cause}.txt").exists():
            recorded.write_text(re.sub(r"/[^\s\"'(]*/prefix/", "/env/", text))
    assert [first_cause(text) for text in outputs.values()] == causes

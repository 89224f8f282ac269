import datetime
import json
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.model.combination import Source
from torchbisect.pytorch.causes.table import known_causes
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.case import Case
from torchbisect.triage.diagnosis import diagnose
from torchbisect.triage.findings import FindingKind
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.missing import find_missing
from torchbisect.triage.reproduction import Reproduction, nearest_reproduction

REPORTS = Path(__file__).with_name("reports")
LABELS = {path.stem: json.loads(path.read_text()) for path in sorted(REPORTS.glob("*.json"))}
FAILED = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED\n"
PYTHONS = {
    "1.0.0": ("3.7",),
    "1.8.1": ("3.8", "3.9"),
    "2.2.2": ("3.11",),
    "2.3.0": ("3.11", "3.12"),
    "2.6.0": ("3.12",),
}
RELEASES = [TorchRelease(version, Source.PIP, pythons, datetime.date.min, 0) for version, pythons in PYTHONS.items()]


def diagnosis_of(text, variants=True):
    path = REPORTS / f"{text}.txt"
    case = Case(read_report(path.read_text() if text.isidentifier() else text), Fingerprint())
    return diagnose(case, nearest_reproduction(case.probable, RELEASES, variants=variants))


def ids(text, kind):
    return [finding.id for finding in diagnosis_of(text).findings if finding.kind is kind]


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("quoted_email", ["no-kernels"]),
        ("shadowed_install", ["shadowed-install", "gpu-too-new"]),
        ("two_cudnn_wheels", ["two-cudnn-copies"]),
        ("torch: 1.4.0\nGPU: RTX 3090", ["gpu-too-new"]),
        ("torch: 2.5.1+cu124\nGPU: RTX 5090", ["no-kernels"]),
        ("torch: 2.5.1+cu124\nDriver: 470.82", ["driver-too-old"]),
        ("torch==2.10.0+cu128\nnvidia-cudnn-cu12==9.11.0.98\nGPU 0: Tesla V100", ["cudnn-lacks-gpu"]),
        ("torch==2.2.2\nnumpy==2.0.0\ntorchvision==0.18.0", ["numpy-mismatch", "torchvision-mismatch"]),
        ("GPU: RTX 3090\nThe current PyTorch install supports CUDA capabilities sm_37 sm_70.", ["no-kernels"]),
        ("torch==2.5.1+cu124\nnumpy==2.0.0\ntorchvision==0.20.1\nDriver: 535.104.05\nGPU: RTX 4090", []),
        ("torch: 1.13.1+cu117\nGPU: RTX 4090", []),
        ("jetson", []),
    ],
)
def test_the_checks_find_what_is_wrong_and_nothing_else(text, problems):
    assert sorted(ids(text, FindingKind.PROBLEM)) == sorted(problems)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("two_envs_pip_vs_conda", "pascal-pip-wheel"),
        ("quoted_email", "build-does-not-fit-gpu"),
        ("regression_prose", "plan-failed-warning"),
        ("collect_env_2018", "autotuner"),
        ("two_cudnn_wheels", "cudnn-copies-mixed"),
        (FAILED + "torch: 1.0.1\ntorch.version.cuda: 9.0.176", "build-may-not-fit-gpu"),
        (FAILED + "torch: 1.8.1+cu111\nGPU: RTX 3090", "earlier-fault"),
        (FAILED + "with torch.autocast('cuda'):", "half-precision"),
        (FAILED, "earlier-fault"),
        ("I get RuntimeError: CUDA error: no kernel image when I train", "no-kernel-image"),
    ],
)
def test_the_cause_with_the_most_evidence_comes_first(text, cause):
    assert ids(text, FindingKind.CAUSE)[0] == cause


def test_a_narrow_cause_is_not_offered_without_evidence_or_against_it():
    assert "pascal-pip-wheel" not in ids(FAILED, FindingKind.CAUSE) + ids(
        FAILED + "torch: 1.9.0+cu111", FindingKind.CAUSE
    )
    assert ids("ValueError: my own mistake\ntorch: 2.5.1", FindingKind.CAUSE) == []


def test_a_strong_cause_is_not_padded_with_guesses_and_a_guess_is_called_one():
    assert ids("two_envs_pip_vs_conda", FindingKind.CAUSE) == ["pascal-pip-wheel"]
    assert "rests on the error alone" not in diagnosis_of("two_envs_pip_vs_conda").reply
    assert len(ids(FAILED, FindingKind.CAUSE)) == 3
    assert "rests on the error alone" in diagnosis_of(FAILED).reply
    assert diagnosis_of(FAILED).reply.count("EXECUTION_FAILED") == 1


def test_what_stayed_unsettled_is_asked_and_one_dump_is_asked_for_once():
    assert (
        "Which torch goes with the failure: `1.7.1` or `1.8.0`?" in diagnosis_of("torch: 1.7.1\ntorch: 1.8.0").questions
    )
    assert any("whole traceback" in one for one in diagnosis_of("I get ValueError: no when I train").questions)
    (question,) = (one for one in diagnosis_of(FAILED + "torch: 2.1.0").questions if "collect_env" in one)
    assert "which CUDA torch is built for, which driver is installed or how torch was installed" in question


def test_every_check_that_a_cause_names_exists():
    source = (Path(diagnose.__code__.co_filename).parent / "checks.py").read_text()
    named = {check for cause in known_causes().values() for check in cause.checks if not check.endswith("-mismatch")}
    assert {check for check in named if f'"{check}"' not in source} == set()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rocm", "This is a ROCm build"),
        ("apple_mps", "Apple's MPS device"),
        ("jetson", "This is a Jetson board"),
        ("OS: Windows 10", "This is Windows"),
        ("collect_env_2018", "nvcc 10.0 does not matter"),
        ("nvidia-smi shows CUDA 12.2", "only the newest that the driver supports"),
        ("I use torch 1.7.1 with CUDA 11.2.", "11.2 is probably the system's CUDA"),
        ("torch: 1.7.1\ntorch: 1.8.0", "gives `1.7.1` and `1.8.0`. It is left unknown."),
        (FAILED + "torch: 1.0.1\nCUDA: 9.0", "CUDA 9 has no support for Turing or later"),
    ],
)
def test_the_reply_says(text, words):
    assert words in diagnosis_of(text).reply


def test_only_open_questions_are_asked():
    assert ["GPU" in one for one in diagnosis_of(FAILED + "torch: 1.0.1").questions].count(True) == 1
    (question,) = diagnosis_of("two_envs_pip_vs_conda").questions
    assert "script" in question
    assert not any("GPU" in one or "driver" in one for one in diagnosis_of("ValueError: no\ntorch: 2.5.1").questions)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("UserWarning: CUDNN_STATUS_BAD_PARAM\ntorch: 2.3.0", "--bad 2.3.0 --match CUDNN_STATUS_BAD_PARAM"),
        ("Going from torch 2.2.2 to 2.3.0 makes it slow.", "--good 2.2.2 --bad 2.3.0"),
        ("two_envs_pip_vs_conda", "--good torch=1.8.1,source=conda,python=3.8 --bad torch=1.8.1+cu111,python=3.8"),
        ("collect_env_2018", "--bad torch=1.0.0,python=3.7"),
        ("I use Python 3.12. It fails on torch 2.3 but works on torch 2.2.2.", "--good 2.2.2 --bad 2.3.0"),
        ("```\nimport torch\nimport einops\nimport mine\nf()\n```\neinops==0.8.0", "--with einops==0.8.0"),
        ("no_environment", ""),
    ],
)
def test_the_reply_ends_with_the_nearest_command(text, options):
    diagnosis = diagnosis_of(text)
    assert shlex.split(diagnosis.command) == ["bisect", "run", "repro.py", *options.split()]
    assert diagnosis.reply.endswith(f"```sh\n{diagnosis.command}\n```\n")


def test_a_variant_is_left_out_where_pytorchs_index_was_not_asked_for():
    diagnosis = diagnosis_of("torch: 1.8.1+cu111", variants=False)
    assert diagnosis.command.endswith("--bad 1.8.1")
    assert "`--index pytorch`" in diagnosis.reply


def test_the_reports_words_stay_text():
    words = "@all `x` | <img src=x> [a](b) $(touch x) \x1b]0;title\x07 \u202e https://me:secret@example.org"
    diagnosis = diagnosis_of(f"RuntimeError: CUDA out of memory {words}\ntorch: 2.3.0; {words}\nGPU 0: Radeon {words}")
    outside_code = re.sub(r"`[^`\n]*`", "", diagnosis.reply)
    assert "@all" in diagnosis.reply
    assert not re.search(r"@all|<img|\[a\]|touch", outside_code)
    assert not re.search("[\x1b\x07\u202e]|u001b|secret", json.dumps(diagnosis.json, ensure_ascii=False))
    assert {row.count("|") for row in diagnosis.reply.splitlines() if row.startswith("|")} == {3}
    assert diagnosis.command == "bisect run repro.py --bad 2.3.0"


ROWS = [
    *(
        "torch: 1.8.1+cu111",
        "torch==2.3.0",
        "torch: 0.4",
        "torch: 2.9.0a0+git1234567",
        "cuda=9",
        "CUDA: 14",
        "cuDNN: 7",
    ),
    *("GPU 0: NVIDIA GeForce RTX 5090", "GPU: Jetson Orin", "GPU 1: AMD ", "driver: 390", "Python: 3.12", "nvcc: 11.2"),
    *("torchvision==0.9.1", "numpy==2.0", "nvidia-cudnn-cu11==8.5", "nvidia-cudnn-cu12==9", "It works with:", ""),
    *(FAILED.strip(), "KeyError: ", "I get ValueError: ", "PyTorch install supports CUDA capabilities sm_37 "),
]
MARKUP = st.lists(
    st.sampled_from([*"`|\\ \x9b\u202e", "<img src=x>", "![a](b)", "&#10;# a", "&#27;[2J", "\x1b]0;", "@a"])
)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.builds(str.__add__, st.sampled_from(ROWS), st.just("") | MARKUP.map("".join)), max_size=8))
def test_any_report_gets_a_reply_in_which_its_words_stay_text(rows):
    diagnosis = diagnosis_of("\n".join([*rows, ""]))
    assert diagnosis.reply.replace("\n", "").isprintable()
    tokens = MarkdownIt().enable("table").parse(diagnosis.reply)
    running = [child for token in tokens for child in token.children or () if child.type != "code_inline"]
    assert {child.type for child in running} <= {"text", "strong_open", "strong_close"}
    assert not any("@" in child.content for child in running)
    assert not any(token.type == "html_block" or token.tag == "h1" for token in tokens)
    assert shlex.split(diagnosis.command)[:3] == ["bisect", "run", "repro.py"]


@pytest.mark.parametrize(
    "posted",
    [
        "https://bob:p@s3cr3t@wheels.example/simple",
        "https://wheels.example/a.whl?token=s3cr3t-s3cr3t",
        "hf_" + "s3cr3t" * 6,
        "--api-key " + "s3cr3t" * 3,
        "WANDB_API_KEY=" + "s3cr3t" * 3,
    ],
)
def test_a_credential_in_a_report_is_not_repeated(posted):
    document = json.dumps(diagnosis_of(f"{FAILED.strip()} after {posted}\n").json)
    assert "FAILED after" in document
    assert "s3cr3t" not in document


@pytest.mark.parametrize("name", [name for name, label in LABELS.items() if "cause_ids" in label])
def test_a_labelled_report_gets_its_cause_first(name):
    assert ids(name, FindingKind.CAUSE)[0] in LABELS[name]["cause_ids"]


def test_a_certain_cause_leads_with_its_fix_and_asks_and_suggests_nothing_more():
    diagnosis = diagnosis_of("announced_change")
    assert diagnosis.reply.split("\n\n")[1] == f"**Fix:** {known_causes()['weights-only-default'].fix}"
    assert (diagnosis.questions, "bisect run" in diagnosis.reply) == ((), False)
    assert diagnosis.json["findings"][0]["certain"] is True


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("UnpicklingError: Weights only load failed.\ntorch: 2.2.2", "weights-only-default"),
        ("RuntimeError: mat1 and mat2 shapes cannot be multiplied", "shape-mismatch"),
        ("UserWarning: Failed to initialize NumPy: _ARRAY_API not found\n\nKeyError: 3", "numpy-2"),
        ("UserWarning: Failed to initialize NumPy: _ARRAY_API not found\n\nThen it hangs.", "numpy-2"),
        (FAILED + "\nPerhaps torch 1.4.0 is too old for the RTX 3090 here.", "build-does-not-fit-gpu"),
        ("Hello.\n\nbob \u00b7 reply \u00b7 Jan 4\n\nI get: Weights only load failed", "weights-only-default"),
    ],
    ids=["versions-against", "broad", "warning-beside-error", "warning-beside-hang", "probable-values", "other-person"],
)
def test_a_cause_comes_first_without_being_certain(text, cause):
    first = next(finding for finding in diagnosis_of(text).findings if finding.kind is FindingKind.CAUSE)
    assert (first.id, first.certain) == (cause, False)
    assert ids(text, FindingKind.PROBLEM) == []


def test_the_error_outranks_a_harmless_warning_and_a_chained_error_counts_as_the_error():
    warning = "UserWarning: Plan failed with a cudnnException\n\n"
    assert ids(warning + "RuntimeError: Found no NVIDIA driver on your system.", FindingKind.CAUSE)[0] == "no-driver"
    chain = "RuntimeError: operator torchvision::nms does not exist\n\nThe above exception was the cause\n\n"
    (cause,) = diagnosis_of("I get:\n" + chain + "ImportError: Could not import module 'Model'").findings
    assert (cause.id, cause.certain) == ("companion-for-other-torch", True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ImportError: cannot import name 'a' from 'b'", "script"),
        ("ImportError: cannot import name 'a' from 'b'", "collect_env"),
        ("Training hangs after an epoch.", "What goes wrong"),
        ("It stopped working last week.\nKeyError: 3", "Did it ever work"),
        (FAILED + "\nOur lab's RTX 3090 sits in an old tower.", "Which GPU"),
        ("OS: Windows 11\nImportError: DLL load failed while importing _x: not found", "repro.py"),
        ("apple_mps", "repro.py"),
        ("nvcc: 12.3\ntorch: 2.8.0+cu128\nRuntimeError: CUBLAS_STATUS_INVALID_VALUE", "does not matter"),
        *((f"torch: {torch}\nCUDA: 12.9", "official builds") for torch in ("2.8.0", "2.9.1", "2.11.0", "2.13.0")),
    ],
)
def test_the_reply_does_not_say(text, words):
    assert words not in diagnosis_of(text).reply


def test_a_fault_in_python_on_windows_can_still_be_searched_for():
    assert "repro.py" in diagnosis_of("OS: Windows 11\ntorch: 2.3.0\nKeyError: 3").reply


def test_a_probable_value_is_shown_with_its_line_and_kept_apart():
    diagnosis = diagnosis_of("version_in_free_prose")
    assert "| torch | probably `2.6.0` (line 1) | probably `2.5` (line 1) |" in diagnosis.reply
    assert (diagnosis.json["environment"], diagnosis.json["probable"]["torch"]) == ({}, "2.6.0")


def test_a_missing_symbol_gets_the_releases_that_export_it():
    report = read_report((REPORTS / "extension_abi.txt").read_text())
    reply = diagnose(Case(report, Fingerprint(), find_missing(report, None)), Reproduction()).reply
    assert re.search(r"torch 1\.\d+\.0 to 2\.6\.0 export that symbol; that of 2\.7\.1 does not", reply)
    assert find_missing(read_report("ImportError: a.so: undefined symbol: _ZN3c107madeUpEv"), None) is None


def test_what_a_reply_quotes_passes_the_filter_for_posted_text():
    reply = diagnosis_of("OSError: cannot read /home/ada/acme/model.pt from https://files.corp.example/x\n").reply
    assert "…/model.pt" in reply
    assert "acme" not in reply
    assert "corp.example" not in reply


PLAN_FAILED = "UserWarning: Plan failed with a cudnnException\n\nI use torch 2.3.0. "


@pytest.mark.parametrize(
    ("text", "cause", "is_certain"),
    [
        ("nvidia_smi_only", "plan-failed-warning", True),
        ("chinese_prose", "plan-failed-warning", False),
        ("shadowed_install", "build-does-not-fit-gpu", False),
        (f"{PLAN_FAILED}Downgrading to 2.1 did not help.", "plan-failed-warning", False),
        (f"{PLAN_FAILED}Downgrading didn't help.", "plan-failed-warning", False),
        (f"{PLAN_FAILED}I tried torch 2.3.1, with the same warning.", "plan-failed-warning", False),
        (f"{PLAN_FAILED}It also happens with torch 2.4.0.", "plan-failed-warning", False),
        (f"{PLAN_FAILED}Downgrading to 2.1 fixed it.", "plan-failed-warning", True),
        (f"{PLAN_FAILED}Downgrading numpy to 2.1 did not help.", "plan-failed-warning", True),
        (f"{PLAN_FAILED}After upgrading to 2.3 it does not work.", "plan-failed-warning", True),
    ],
)
def test_a_cause_is_never_certain_against_a_fact_in_the_report(text, cause, is_certain):
    first = next(finding for finding in diagnosis_of(text).findings if finding.kind is FindingKind.CAUSE)
    assert (first.id, bool(first.certain)) == (cause, is_certain)

import base64
import re
from urllib.parse import quote

import msgspec
import pytest

from torchbisect.evidence.long_outputs import pack, unpack
from torchbisect.evidence.summary import matches
from torchbisect.execution.log import Log
from torchbisect.execution.loop import Journal
from torchbisect.execution.masking import Secrets
from torchbisect.model.combination import Combination
from torchbisect.model.errors import InputError
from torchbisect.model.options import Sandbox
from torchbisect.model.outcome import Attestation, Check, Ending, Frame, Outcome, Raised, WholeOutput
from torchbisect.model.question import Criterion, Question
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Trial
from torchbisect.reports.scrub import scrubber

KEY = "0a1b2c3d4e5f60718293a4b5c6d7e8f9"


def secrets_of(*variables, folder=None, arguments=(), mount=(), match=None):
    scenario = folder and Scenario("id", "repro", str(folder), "repro.py", arguments, ("repro.py",))
    return Secrets(Sandbox(variables=variables, mount=mount), [scenario] if scenario else [], match=match)


def test_a_value_of_e_reaches_no_field_of_the_log(tmp_path):
    frames = (Frame("repro.py", 3, "main", f"login({KEY!r})"),)
    errors = (Raised("ValueError", KEY, frames),)
    check = Check(f"test_it[{KEY}]", Ending.RAISED, KEY, errors)
    texts = dict.fromkeys(("message", "traceback", "stdout", "stderr"), f"rejected {KEY}")
    outcome = Outcome(Ending.RAISED, frames=frames, checks=(check,), causes=errors, **texts)
    with Log(tmp_path) as log:
        journal = Journal(log, secrets=secrets_of(f"WANDB_API_KEY={KEY}"))
        journal.append(Observation("1", Trial("id", Combination("2.5.1")), "lock", outcome, Attestation()))
    assert KEY not in log.path.read_text()
    assert journal.records[-1].outcome.message == "rejected <hidden:WANDB_API_KEY>"


@pytest.mark.parametrize(
    ("variable", "printed"),
    [
        ("DB_PASSWORD=swordfish", "swordfish"),
        ("X=swordfish", "swordfish"),
        ("LOGIN=Tiger", "Tiger"),
        ("CODE=SESAME", "SESAME"),
        ("DB_PASSWORD=default", "default"),
        ("PIN=4711", "4711"),
        ("ANYTHING=hunter2", "hunter2"),
        ("X=p@ss w/rd", quote("p@ss w/rd", safe="")),
        ("X=back\\slash!", "back\\\\slash!"),
        (f"X={KEY}", base64.b64encode(KEY.encode()).decode().rstrip("=")),
        (f"X={KEY}", KEY[:12]),
        ("X=first line of it\nsecond line of it", "second line of it"),
        ("DATABASE_URL=postgres://ada:hunter2@db/x", "hunter2"),
    ],
)
def test_a_secret_is_masked_however_it_is_printed(variable, printed):
    assert printed not in secrets_of(variable).in_output.text(f"sent '{printed}...' twice")


@pytest.mark.parametrize(
    "variable",
    [
        "OMP_NUM_THREADS=1",
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=4096",
        "CUBLAS_WORKSPACE_CONFIG=:4096:8",
        "BACKEND=inductor",
        "DTYPE=bfloat16",
        "DEVICE=cuda:0",
        "LOG_LEVEL=DEBUG",
        "EXPECTED=2.5.1",
        "LR=0.001",
        "PYTHONPATH=/opt/site",
    ],
)
def test_a_setting_is_left_in_the_output(variable):
    assert secrets_of(variable).in_output.text(f"loss=1.25 with {variable}") == f"loss=1.25 with {variable}"


def test_outputs_that_differ_only_in_a_secret_still_differ():
    mask = secrets_of("A_TOKEN=first-secret", "B_TOKEN=other-secret").in_output
    assert mask.text("first-secret") != mask.text("other-secret")


@pytest.mark.parametrize("variable", ["MODEL=resnet50", "MODEL=bert", f"TOKEN={KEY}"])
def test_a_pattern_that_holds_a_value_still_matches(variable):
    value = variable.partition("=")[2]
    secrets = secrets_of(variable, match=f"no {value}")
    question = secrets.masked_question(Question((), criterion=Criterion(match=f"no {value}")))
    assert question.criterion.match in secrets.in_output.text(f"there is no {value} here")
    assert KEY not in question.criterion.match


def test_credentials_in_the_script_and_its_arguments_are_not_logged(tmp_path):
    (tmp_path / "repro.py").write_text('login(pwd="Pw1234")\npassword = chosen_one\n')
    arguments = ("--wandb-key", KEY, "--model", "resnet50")
    secrets = secrets_of("MODEL=resnet50", folder=tmp_path, arguments=arguments)
    question = secrets.masked_question(Question((Scenario("id", "repro", "", None, arguments),), command=arguments))
    assert KEY.encode() not in msgspec.json.encode(question)
    assert question.command[-1] == "resnet50"
    assert secrets.in_output.text("Pw1234 is not chosen_one") == "<hidden:secret2> is not chosen_one"


@pytest.mark.parametrize("mounted", [False, True])
def test_the_secrets_of_a_credential_file_are_masked_and_its_settings_are_not(tmp_path, mounted):
    (tmp_path / ".env").write_text(f'export W="{KEY}"\nDB_PASS=DbPass99\nMODEL=bert-base\nSECRET_KEY=test\n')
    secrets = secrets_of(folder=tmp_path, mount=(str(tmp_path / ".env"),) if mounted else ())
    masked = secrets.in_output.text(f"{KEY} DbPass99 bert-base test")
    assert [word for word in masked.split() if not word.startswith("<hidden:")] == ["bert-base", "test"]
    assert any("--mount" in note and ".env" in note for note in secrets.notes) != mounted
    assert not any("<hidden" in scrubber()(note) for note in secrets.notes)


def test_a_secret_in_a_credential_file_that_the_setup_wrote_is_masked(tmp_path):
    (tmp_path / ".env").write_text(f"API_KEY={KEY}")
    secrets = Secrets(Sandbox(), [], setup_folder=tmp_path)
    assert secrets.in_output.text(f"rejected {KEY}") == "rejected <hidden:secret1>"


def test_a_failed_setup_does_not_print_a_secret():
    with pytest.raises(InputError, match="failed: <hidden:TOKEN>"), secrets_of(f"TOKEN={KEY}").masking_errors():
        raise InputError(f"failed: {KEY}")


def masked(outcome, match=None):
    observation = Observation("1", Trial("id", Combination("2.5.1")), "lock", outcome, Attestation())
    return secrets_of(f"TOKEN={KEY}", match=match).masked(observation).outcome


@pytest.mark.parametrize(("pattern", "fits"), [(r"key 0a1\w+$", True), ("hidden", False), ("^key", True)])
def test_a_pattern_is_judged_on_what_was_printed_and_not_on_the_mark(pattern, fits):
    outcome = masked(Outcome(Ending.PASSED, stdout=f"key {KEY}\n"), pattern)
    assert matches(outcome, None, re.compile(pattern, re.MULTILINE)) is fits


def test_the_compressed_copy_of_a_long_output_is_masked_too():
    outcome = masked(Outcome(Ending.PASSED, whole_stdout=WholeOutput(pack(f"key {KEY}\n"))))
    assert unpack(outcome.whole_stdout.packed) == "key <hidden:TOKEN>\n"


def test_a_secret_in_an_earlier_trial_is_masked_when_the_search_resumes(tmp_path):
    outcome = Outcome(Ending.RAISED, message=KEY)
    with Log(tmp_path) as log:
        log.append(Observation("1", Trial("id", Combination("2.5.1")), "lock", outcome, Attestation()))
    with Log(tmp_path) as log:
        assert Journal(log, secrets=secrets_of(f"TOKEN={KEY}")).records[0].outcome.message == "<hidden:TOKEN>"


def test_a_printed_number_is_a_metric_unless_it_is_a_secret():
    metrics = (("PIN", 4711.0), ("steps", 4711.0))
    trial = Trial("id", Combination("2.5.1"))
    observation = Observation("1", trial, "lock", Outcome(Ending.PASSED), Attestation(), metrics=metrics)
    assert secrets_of("PIN=4711").masked(observation).metrics == metrics[1:]

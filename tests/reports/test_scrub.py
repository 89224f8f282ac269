import socket
import time

import pytest

from torchbisect.reports.scrub import scrub_command, scrubber


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('File "/home/ada/my work/train.py", line 3', 'File "…/train.py", line 3'),
        ("at /home/ada/.cache/e/lib/python3.11/site-packages/torch/nn/init.py:7", "at …/torch/nn/init.py:7"),
        ("/srv/ada/envs/a/lib/python3.11/runpy.py", "…/python3.11/runpy.py"),
        ("cannot write to /home/ada.", "cannot write to ~"),
        ("PATH=/home/ada/bin:/Users/ada/go", "PATH=…/bin:…/go"),
        ("401 for https://ada:hunter2@wheels.corp.example/simple/torch/.", "401 for <address>."),
        ("Pool(host='wheels.corp.example', port=443)", "Pool(host='<address>', port=443)"),
        ("no route to 10.1.2.3:29500", "no route to <address>:29500"),
        ("{'HF_TOKEN': 'hf_abc', 'N': '1'}", "{'HF_TOKEN': '<hidden>', 'N': '1'}"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer <hidden>"),
        ("train.py --hf-token hf_abc --api-key=sk-1", "train.py --hf-token <hidden> --api-key=<hidden>"),
        ("Command ['up', '--password', 'hunter2'] failed", "Command ['up', '--password', '<hidden>'] failed"),
        ("SECRET_KEY = abc, password='two words'", "SECRET_KEY = <hidden>, password='<hidden>'"),
        ("Authorization: token abc", "Authorization: token <hidden>"),
        (f"Invalid user hf_{'a' * 34}.", "Invalid user <hidden>."),
        ("no answer from ada:hunter2@wheels.corp.example", "no answer from <address>"),
        ("g++ -I/home/ada/proj/include -L/mnt/team/lib", "g++ -I…/include -L…/lib"),
        ('login(user="bob", pwd="Pw1234")', 'login(user="bob", pwd="<hidden>")'),
        ('get(auth=("bob", "Pw5678"))', 'get(auth=("bob", "<hidden>"))'),
        (f'login(key="{"0a1b" * 10}")', 'login(key="<hidden>")'),
        (f'wandb.login("{"0a1b" * 10}")', 'wandb.login("<hidden>")'),
        ('os.environ["DB_PASS"] = "swordfish"', 'os.environ["DB_PASS"] = "<hidden>"'),
        ("password: str = 'swordfish'", "password: str = '<hidden>'"),
        ("refused token=abc123", "refused token=<hidden>"),
        ("train.py --wandb-key Arg1234567890abc", "train.py --wandb-key <hidden>"),
        (f"as SG.{'a' * 22}.{'b' * 43} on", "as <hidden> on"),
        ("got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln-bmF0dXJl back", "got <hidden> back"),
        (f"BEGIN RSA PRIVATE KEY-----\n{'MIIE' * 9}\nAB==\n-----END", "BEGIN RSA PRIVATE KEY-----\n<hidden>-----END"),
        ("\x1b[31mred\x1b[0m\x00", "red"),
    ],
)
def test_what_describes_a_machine_is_taken_out(text, left):
    assert scrubber()(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "see https://pytorch.org/docs/stable/notes/randomness.html for more",
        "cuDNN 9.1.0.70: torch/nn/init.py, 3/4 of a/b/c, x / y / z",
        "/usr/lib/x86_64-linux-gnu/libcuda.so.1",
        "tests/test_a.py::test_b[2.5.1+cu124]",
        'tokenizer.pad_token = "<pad>"; eos_token="</s>"',
        "token = next_token; password = input(); api_key=None; secret = os.environ['S']",
        'if token == 3: state[key] = load(key="encoder.layers.10.self_attn.weight")',
        "def connect(password: str, forward_pass=run_twice):",
        "-        key = key.transpose(1, 2)",
        "DispatchKey::AutogradCUDA, Missing key(s): layer1.0.conv1.weight",
    ],
)
def test_what_explains_a_failure_stays(text, monkeypatch):
    monkeypatch.setenv("TORCH", "2.5.1+cu124")
    monkeypatch.setenv("CUDNN_VERSION", "9.1.0.70")
    assert scrubber()(text) == text


def test_this_machines_name_and_variables_are_taken_out(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu-box.lab.example")
    monkeypatch.setenv("ANYTHING", "s3cr3t-value")
    assert scrubber()("gpu-box: gpu-box.lab.example sent s3cr3t-value") == "<hidden>: <hidden> sent <hidden>"


@pytest.mark.parametrize("value", ["hunter2", "swordfish", "wJalr+/K7MDENG/bPxRfiCY"])
def test_a_secret_variable_is_taken_out_whatever_it_looks_like(value, monkeypatch):
    monkeypatch.setenv("INDEX_PASSWORD", value)
    assert scrubber()(f"login%3A{value} refused") == "login%3A<hidden> refused"


@pytest.mark.parametrize(
    "unit", ["/a", '"/', "a://", "token=", "a", "a:", "a.", "sk-", "--", "?", "eyJ", "-eyJ", "key=", "/hooks/", "1"]
)
def test_long_output_takes_little_time(unit):
    scrubber()("loads the patterns")
    start = time.process_time()
    scrubber()("'" + unit * 50_000)
    assert time.process_time() - start < 2


def test_the_word_after_a_secrets_flag_is_hidden():
    words = ["--token", "hf_abc", "--max-tokens", "5", "--no-token", "--fast"]
    assert scrub_command(words, scrubber()) == ["--token", "<hidden>", *words[2:]]

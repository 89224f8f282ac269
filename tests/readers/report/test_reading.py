import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchbisect.readers.report.reading import axes_of, read_report
from torchbisect.readers.report.statements import Field

DUMP = "PyTorch version: 2.5.1+cu124\nIs debug build: False\nCUDA used to build PyTorch: 12.4\nPython version: 3.11.9\n"
PIECES = [
    *("torch", "PyTorch version", "cuda", "cuDNN", "python", "GPU 0", "driver", "RTX 3090", "conda", "pip install"),
    *("2.5.1", "1.7", "11.8", "102", "7402", "3.8", "+cu118", "9" * 30, "\u0663", "\u00b2", "numpy", "py3.7_cuda_0"),
    *(":", "==", "=", " ", "  ", "\t", ".", ",", "|", "(", ")", "'", "`", "```", "<!--", "-->", ">", ">>> ", "#"),
    *("\n", "\n", "\n\n", "works", "fails", "but", "on", "I", "RuntimeError: ", "torch.__version__", "import torch"),
    *('File "/lib/python3.9/site-packages/torch/a.py", line 3, in f', "Is debug build", "ann commented", "\x1b[31m"),
]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40).map("".join))
def test_any_text_is_read_and_each_fact_points_at_a_line_of_it(text):
    report = read_report(text)
    rows = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for fact in report.failing.facts + report.working.facts:
        assert fact.value
        assert rows[fact.line.number - 1].strip()
    assert all(line.text.isascii() <= line.text.replace("\t", "").isprintable() for line in report.lines)


@settings(max_examples=100, deadline=None)
@given(
    st.tuples(st.integers(1, 2), st.integers(0, 20), st.integers(0, 3)).map(lambda parts: "{}.{}.{}".format(*parts)),
    st.sampled_from(["torch=={}", "[pip3] torch ({})", "torch    {}", "**PyTorch**: `{}`", "I use pytorch v{}."]),
    st.lists(
        st.sampled_from(["", "Hello.", "Epoch 3 loss 1.25", "torchvision==0.9.1", "Try torch 1.0.7."]), max_size=4
    ),
)
def test_a_stated_torch_is_read_as_it_stands_whatever_follows(version, form, noise):
    report = read_report("\n".join([form.format(version), *noise]))
    assert report.failing.value(Field.TORCH) == version


def test_a_freeze_gives_torch_its_libraries_and_every_other_package():
    freeze = (
        "-e git+https://example.org/x.git#egg=x\nnumpy==1.26.4\nnvidia-cuda-runtime-cu12==12.4.127\n"
        "nvidia-cudnn-cu12==9.1.0.70\nnvidia-ml-py==12.560.30\nPyYAML==6.0.1\ntorch==2.5.1\n"
        "torchvision==0.20.1+cu124\nworks==1.0\nlocal @ file:///tmp/local\n"
    )
    assert dict(axes_of(freeze)) == {
        "torch": "2.5.1",
        "cuda": "12.4",
        "cudnn": "9.1.0",
        "numpy": "1.26.4",
        "nvidia-ml-py": "12.560.30",
        "pyyaml": "6.0.1",
        "torchvision": "0.20.1",
        "works": "1.0",
    }


def test_a_conda_list_gives_the_build_and_only_python_packages():
    listing = (
        "# packages in environment at /opt/env:\n#\n# Name  Version  Build  Channel\n"
        "_libgcc_mutex  0.1  main\nmkl  2023.1.0  h213fc3f_46344\nnumpy  1.26.4  py311h08b1b3b_0\n"
        "python  3.11.9  h955ad1f_0\npytorch  2.3.1  py3.11_cuda12.1_cudnn8.9.2_0  pytorch\n"
        "tqdm  4.66.4  pypi_0  pypi\n"
    )
    assert dict(axes_of(listing)) == {
        "torch": "2.3.1",
        "source": "conda",
        "cuda": "12.1",
        "cudnn": "8.9.2",
        "python": "3.11",
        "numpy": "1.26.4",
        "tqdm": "4.66.4",
    }


def test_a_tie_stays_unknown_and_is_shown():
    report = read_report("torch: 1.7.1\n\ntorch: 1.8.0")
    (contradiction,) = report.contradictions
    assert report.failing.fact(Field.TORCH) is None
    assert [(one.value, one.line.number) for one in contradiction.statements] == [("1.7.1", 1), ("1.8.0", 3)]


def test_a_dump_outranks_prose_and_the_disagreement_is_shown():
    report = read_report(f"I use torch 2.4.\n\n{DUMP}")
    assert report.failing.value(Field.TORCH) == report.contradictions[0].believed.value == "2.5.1"


@pytest.mark.parametrize(
    "traceback",
    [
        '  File "/v/lib/python3.9/site-packages/torch/autograd/__init__.py", line 147, in backward\n    run(x)',
        "File \u201c/v/lib/python3.9/site-packages/torch/autograd/init.py\u201d, line 147, in backward\nrun(x)",
        '[rank1]:   File "C:\\site-packages\\torch\\autograd\\__init__.py", line 147, in backward\n[rank1]:  run(x)',
        "File /v/site-packages/torch/autograd/__init__.py:147, in backward(t)\n    146 y = 1\n--> 147 run(x)",
        "File [/site-packages/torch/autograd/__init__.py:147](http://localhost/a), in backward(t)\n--> 147 run(x)",
        "/v/dist-packages/torch/autograd/__init__.py in backward(t)\n    146 y = 1\n--> 147     run(x)",
    ],
    ids=["python", "forum", "windows-torchrun", "ipython-8", "linked", "ipython-7"],
)
def test_a_frame_of_torch_is_read_in_each_layout(traceback):
    (frame,) = read_report(f'File "/home/me/torch/train.py", line 9, in main\n  step()\n{traceback}').frames
    assert (frame.file, frame.line, frame.function, frame.source) == (
        "torch/autograd/__init__.py",
        147,
        "backward",
        "run(x)",
    )


SCRIPT = "import torch\n\nfor n in (1, 2):\n    print(torch.ones(n) ** 2, 'x')\n"


@pytest.mark.parametrize(
    "text",
    [
        f"```\nimport torch\nprint(torch.__version__)\n```\n```sh\nls\n```\n```python\n{SCRIPT}```\nThanks",
        f"Code:\n\n{SCRIPT}\nThanks\n\nIt gives an error.",
        "Code:\n\n" + "".join(f"    {row}\n" for row in SCRIPT.splitlines()) + "Why?",
        "> ```\n" + "".join(f"> {row}\n" for row in SCRIPT.splitlines()) + "> ```",
        ">>> import torch\n>>> \n>>> for n in (1, 2):\n...     print(torch.ones(n) ** 2, \u2018x\u2019)\n[1.] x",
    ],
    ids=["fenced", "bare", "indented", "quoted", "prompt"],
)
def test_the_script_is_found_without_the_words_around_it(text):
    assert read_report(text).code == SCRIPT


def test_a_script_that_is_not_valid_python_is_not_taken():
    assert read_report("```\nimport torch\nmodel = Net(<my config>)\n```").code is None
    assert read_report("import torch\n\nx = torch.ones(1)\n\ndef f():\nreturn x.foo()\n").code is None


def repeated_pieces(size):
    pieces = (" ", "/a", "torch ", "(", "1.", "rtx ", "A", ">", "a.py ", "it ")
    return "".join(f"{chr(0x4E00 + n)}{piece * 2000}"[:2000] + "\n" for n in range(size // 20_000) for piece in pieces)


def random_words(size):
    chance = random.Random(0)
    words = ["torch", "cuda", "1.7", "works", "on", "3090", "error", "I", "but", "nvidia", "with", "version"]
    return "\n".join(" ".join(chance.choices(words, k=20)) for _ in range(size // 100))


@pytest.mark.parametrize(
    "make",
    [
        lambda size: "".join(f"step {n} on cuda:0 loss 0.{n} torch.Size([8])\n" for n in range(size // 45)),
        random_words,
        lambda size: "a" * size,
        repeated_pieces,
    ],
    ids=["training", "words", "one-line", "repeats"],
)
@pytest.mark.integration
def test_a_10_mb_log_takes_seconds_and_its_ends_are_read(make):
    text = f"{DUMP}\n{make(10**7)}\nRuntimeError: it broke\n"
    started = time.process_time()
    report = read_report(text)
    assert time.process_time() - started < 15
    assert (report.failing.value(Field.TORCH), report.failing.value(Field.ERROR)) == ("2.5.1", "it broke")


@pytest.mark.parametrize("piece", ["torch 1.7 ", "A100/", "wsl ", "works on torch 1.7 "])
def test_lines_full_of_versions_take_little_time(piece):
    text = (f"It works on {piece * 500}"[:2000] + "\n") * 20
    started = time.process_time()
    assert not read_report(text).failing.facts
    assert time.process_time() - started < 4


def test_50_mb_of_line_breaks_take_seconds_and_keep_the_line_numbers():
    started = time.process_time()
    report = read_report("\n" * 49_000_000 + DUMP)
    assert time.process_time() - started < 15
    assert (report.failing.fact(Field.TORCH).line.number, report.unread) == (49_000_001, 48_000_005)


def test_a_dump_in_the_middle_of_a_long_log_is_read():
    log = "".join(f"step {n} loss 0.{n}\n" for n in range(50_000))
    report = read_report(log + DUMP + log)
    assert (report.failing.fact(Field.TORCH).line.number, report.unread) == (50_001, 0)

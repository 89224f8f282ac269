import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from torchbisect.model.errors import InputError
from torchbisect.readers.requirements import UserPackages, read_packages


@pytest.fixture
def listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").touch()

    def read(text, withs=()):
        Path("requirements.txt").write_text(text)
        return read_packages(withs, ["requirements.txt"])

    return read


@pytest.mark.parametrize("versions", ["1.24..2.1", "all", "1.26,2.0", "2.0.."])
def test_a_range_makes_an_axis(versions):
    assert read_packages([f"NumPy=={versions}"], []) == UserPackages(axes=(("numpy", versions),))


@pytest.mark.parametrize("text", ["numpy", "numpy==1.26.4", "numpy<2,>=1.24", "numpy==1.*", "triton==3.0.0"])
def test_a_plain_specifier_does_not(text):
    assert read_packages([text], []) == UserPackages((text,))


def test_an_axis_keeps_its_extras_and_overrules_a_file(listed):
    wanted = listed("jax==0.3.1\n", ["jax[cpu]==0.4..0.5"])
    assert wanted == UserPackages(("jax[cpu]", "jax"), (("jax", "0.4..0.5"),))


@pytest.mark.parametrize(("text", "withs"), [("", [".[test, docs]"]), ("-e .[test,docs]", []), ("./[test,docs]", [])])
def test_a_checkout_is_absolute_and_keeps_its_extras(listed, tmp_path, text, withs):
    assert listed(text, withs).checkout == f"{tmp_path}[test,docs]"


def test_an_empty_file_is_pointed_out(listed):
    assert listed("\n") == UserPackages(notes=("requirements.txt is empty.",))


def test_a_file_is_read_as_pip_reads_it(listed):
    Path("more").mkdir()
    Path("more/base.txt").write_text("-r ../requirements.txt\n--constraint=pins.txt\nscipy\n")
    Path("more/pins.txt").write_text("scipy<1.14\nunlisted==1\n")
    wanted = listed(
        "# tools\n\n--prefer-binary\n-r more/base.txt\n  einops >= 0.7  # rearrange\n"
        "six==1.16.0 \\\n    --hash=sha256:aa \\\n    --hash=sha256:bb\n    # via a\n"
        "tomli; python_version < '3.11'\neinops>=0.7"
    )
    assert wanted.requirements == ("scipy<1.14", "einops>=0.7", "six==1.16.0", 'tomli; python_version < "3.11"')
    assert [note.split()[1] for note in wanted.notes] == ["hashes"]
    assert wanted.constraints == ("scipy<1.14", "unlisted==1")


def test_a_file_cannot_pin_torch_or_what_comes_with_it(listed):
    wanted = listed(
        "--extra-index-url https://pytorch.invalid/whl/cu118\ntorch==2.1.0+cu118\ntorchvision==0.16.0+cu118\n"
        "triton==2.1.0\nnvidia-cudnn-cu12==8.9.2.26\nnvidia_cuda_runtime_cu12==12.1.105\nnvidia-ml-py==12.535.77\n"
    )
    assert wanted.requirements == ("torchvision", "nvidia-ml-py==12.535.77")
    assert "--index pytorch" in wanted.notes[0]
    assert "torch, torchvision, triton and 2 more" in wanted.notes[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--index-url", "needs an address"),
        ("a; " + "(" * 900, "not a requirement"),
        ("--no-index", "Move this line to --offline"),
        ("tool @ https://me:secret@index.invalid/tool.whl", "cannot come from this URL"),
        ("-e hg+https://me:secret@index.invalid/tool#egg=tool", "cannot come from this URL"),
        ("-r https://me:secret@index.invalid/r.txt", "local file"),
        ("dist/tool-1.0-py3-none-any.whl", "--find-links"),
        ("./absent", "not a folder with a pyproject.toml"),
        ("numpy=1.26.4=py311_0", "Write numpy==1.26.4"),
        ("numpy==1.24..2.1", "belongs in --with"),
        ("python==3.11", "Use --python"),
        ("--upgrade", "not an option"),
    ],
    ids=lambda value: value[:40],
)
def test_a_line_that_cannot_be_honoured_is_refused_by_number(listed, line, cause):
    with pytest.raises(InputError, match=rf"requirements.txt, line 3: .*{cause}") as refusal:
        listed(f"six\n\n{line}\n")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("withs", "cause"),
    [
        (["torch==2.4.1"], "Use --torch"),
        (["cudnn==9.1..9.5"], "Use --cudnn"),
        (["numpy==all", "numpy==1..2"], "two ranges"),
        (["numpy,scipy"], "one package"),
        ([".", ".[test]"], "one checkout"),
    ],
)
def test_a_wrong_option_gets_its_cause(listed, withs, cause):
    with pytest.raises(InputError, match=cause):
        listed("", withs)


PIECES = st.sampled_from([*"ab1.,[]<>=;@#\\\n -", "==", "torch", "-r ", "-e ", "--hash=", "all"])


@given(text=st.text() | st.lists(PIECES, max_size=10).map("".join), in_file=st.booleans())
def test_any_text_gives_valid_requirements_or_a_refusal(tmp_path_factory, text, in_file):
    path = tmp_path_factory.getbasetemp() / "any-requirements.txt"
    path.write_text(text)
    try:
        wanted = read_packages([], [path]) if in_file else read_packages([text], [])
    except InputError:
        return
    assert not any(parsed.url or parsed.name == "torch" for parsed in map(Requirement, wanted.requirements))


SPECIFIERS = st.sampled_from(["", "==1.26.4", ">=1,<2", "~=0.4", "!=2.*"])
MARKERS = st.sampled_from(["", "; python_version < '3.11'", ' ; sys_platform == "linux"'])
REQUIREMENTS = st.builds("{}{}{}".format, st.sampled_from(["numpy", "A_b", "jax[cpu]"]), SPECIFIERS, MARKERS)
LAYOUTS = st.sampled_from(["{}", "\t{}  # why", "# -r absent\n\n{}", "{} \\\n  --hash=sha256:aa", "--pre\n{}"])


@settings(deadline=None)
@given(
    st.lists(st.tuples(REQUIREMENTS, LAYOUTS)), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-16"])
)
def test_requirements_are_read_back_however_a_file_lays_them_out(tmp_path_factory, lines, ending, encoding):
    path = tmp_path_factory.getbasetemp() / "laid-out.txt"
    path.write_text("\n".join(layout.format(text) for text, layout in lines), encoding, newline=ending)
    assert read_packages([], [path]).requirements == tuple(dict.fromkeys(str(Requirement(text)) for text, _ in lines))


def test_a_constraint_with_a_marker_binds_where_that_holds(listed):
    Path("pins.txt").write_text("numpy<2; python_version < '3.13'\nsix<2; os_name == 'posix'\n")
    assert listed("-c pins.txt\nnumpy\nsix; python_version > '3.9'").requirements == (
        "numpy",
        'numpy<2; python_version < "3.13"',
        'six; python_version > "3.9"',
        'six<2; os_name == "posix" and python_version > "3.9"',
    )


def test_long_lists_and_a_file_that_keeps_including_itself_take_little_time(listed):
    Path("pins.txt").write_text("".join(f"p{n}<2\n" for n in range(4000)))
    started = time.process_time()
    wanted = listed("-c pins.txt\n" + "".join(f"p{n}\n-r requirements.txt\n" for n in range(4000)))
    assert time.process_time() - started < 4
    assert wanted.requirements == tuple(f"p{n}<2" for n in range(4000))

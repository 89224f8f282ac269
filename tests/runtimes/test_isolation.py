"""No trial leaves anything to the next, or changes the user's files."""

import ctypes
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from torchbisect.model.outcome import Ending
from torchbisect.probe import copies

WRITES_TO_ITS_INPUTS = """
    import ctypes, os
    assert os.path.getsize("weights.bin") == 2**21 and len(os.listdir("data")) == 300
    open("weights.bin", "ab").write(b"more")
    os.remove("data/1"), os.rename("data/2", "data/moved")
    assert ctypes.CDLL(None).creat(b"data/3", 0o644) > 0
    print(os.path.getsize("weights.bin"), os.path.getsize("data/3"), len(os.listdir("data")))
"""


def test_a_trial_finds_nothing_above_its_working_folder(run, forked):
    code = "open('../left', 'x').close()"
    assert [run(code, forked=forked).outcome.ending for _ in range(2)] == [Ending.PASSED] * 2


def test_a_module_that_a_trial_generates_is_not_served_from_the_last_ones_bytecode(run):
    code = """
        import os, sys
        with open(os.path.expanduser("~/generated.py"), "w") as file:
            file.write("print({})")
        os.utime(file.name, (0, 0))
        sys.path.append(os.path.expanduser("~"))
        import generated
    """
    assert [run(code.format(number)).outcome.stdout for number in (1, 2)] == ["1\n", "2\n"]


def test_a_script_writes_to_its_inputs_where_the_listener_is_taken(workshop, environment, tmp_path):
    (tmp_path / "weights.bin").write_bytes(bytes(2**21))
    (tmp_path / "data").mkdir()
    for number in range(300):
        (tmp_path / "data" / str(number)).write_text("sample")
    scenario = workshop.script(tmp_path, WRITES_TO_ITS_INPUTS)

    runtime = workshop.runtime("local")

    def open_as_under_wsl():
        listener = take_the_listener()
        return listener, runtime.open(environment, [scenario], None)

    with ThreadPoolExecutor(1) as thread:  # A filter binds its thread for good.
        listener, session = thread.submit(open_as_under_wsl).result()
    outputs = [session.run(scenario, forked=forked).outcome.stdout for forked in (False, True, True)]
    os.close(listener)
    assert outputs == [f"{2**21 + 4} 0 299\n"] * 3
    assert (tmp_path / "weights.bin").stat().st_size == 2**21
    assert [(tmp_path / "data" / name).read_text() for name in "123"] == ["sample"] * 3


def take_the_listener():
    """Put this thread under a filter that allows everything and has a listener, as WSL2's mirrored networking does."""
    libc = ctypes.CDLL(None)
    allow = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000))
    libc.prctl(38, 1, 0, 0, 0)
    seccomp = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    listener = libc.syscall(seccomp, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
    if listener < 0:
        pytest.skip("this kernel gives no seccomp listener")
    return listener


def test_a_copy_is_restored_and_what_does_not_fit_stays_a_link(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.mkdir()
    for name, text in {"edited": "1", "removed": "2", "huge": "3" * 100}.items():
        (source / name).write_text(text)
    copies.restore(str(source), str(copy), copies.Room(size=10))
    (copy / "edited").write_text("11")
    (copy / "removed").unlink()
    (copy / "added").mkdir()
    copies.restore(str(source), str(copy), room := copies.Room(size=10))
    assert {path.name: path.read_text()[:2] for path in copy.iterdir()} == {"edited": "1", "removed": "2", "huge": "33"}
    assert ((copy / "huge").is_symlink(), room.left_out) == (True, [str(source / "huge")])


INSTALLS_AS_EDITABLE = """
import os, sys
site = sys.argv[sys.argv.index("--prefix") + 1] + "/lib/python{}.{}/site-packages".format(*sys.version_info)
os.makedirs(site)
open(site + "/mine.pth", "w").write(sys.argv[-1] + "/src")
"""


def test_each_trial_finds_the_users_project_as_it_was_installed(workshop, environment, tmp_path, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    (tools / "pip.py").write_text(INSTALLS_AS_EDITABLE)  # The stand-in index has no pip.
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "mine.py").touch()
    code = "import mine; open(mine.__file__ + '.cache', 'x'); open(mine.__file__, 'w').write('raise ValueError')"
    scenario = workshop.script(tmp_path, code)
    runtime = workshop.runtime("local", checkout=str(tmp_path), variables=[f"PYTHONPATH={tools}"])
    session = runtime.open(environment, [scenario], None)
    assert [session.run(scenario).outcome.ending for _ in range(2)] == [Ending.PASSED] * 2

import os
import subprocess
import sys

import pytest

from torchbisect.probe import copying

UNDER_THE_FILTER = """
import os, sys
from torchbisect.probe import copying

def child():
    try:
        exec(sys.argv[1])
    except FileExistsError:
        pass
    os._exit(0)

sys.exit(os.waitpid(copying.fork(os.getcwd(), child), 0)[1])
"""


@pytest.mark.parametrize(
    "call",
    [
        "os.open('data/file', os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_TRUNC)",
        "os.chown('data/file', os.getuid(), -1)",
        "os.mkfifo('data/pipe')",
        "open('new', 'w').close(); os.link('new', 'data/new')",
    ],
)
def test_a_call_leaves_the_users_folder_alone_and_the_trial_keeps_its_contents(tmp_path, call):
    if not copying.is_available():
        pytest.skip("The kernel gives no seccomp listener.")
    original = tmp_path / "original"
    original.mkdir()
    (original / "file").write_text("kept")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (scratch / "data").symlink_to(original)
    subprocess.run([sys.executable, "-c", UNDER_THE_FILTER, call], cwd=scratch, check=True)
    assert not (scratch / "data").is_symlink()
    assert os.listdir(original) == ["file"]
    assert (scratch / "data" / "file").read_text() == "kept"

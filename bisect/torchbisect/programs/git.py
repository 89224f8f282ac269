"""The one place that runs git."""

import os
import shutil
from pathlib import Path

from torchbisect.model.errors import FetchError, InputError
from torchbisect.model.logins import without_login
from torchbisect.programs.children import run_child_for_bytes

_LONGEST_REASON = 300


def git(folder: Path, *words: str) -> str:
    """Run git in a folder and return what it prints. Raise FetchError if it fails."""
    return git_bytes(folder, *words).decode(errors="replace")


def git_bytes(folder: Path, *words: str) -> bytes:
    """Run git for the content of a file, which may be in any encoding. It never asks for a password."""
    program = shutil.which("git")
    if program is None:
        raise InputError("This needs git, which is not installed.")
    process = run_child_for_bytes([program, *words], {**os.environ, "GIT_TERMINAL_PROMPT": "0"}, folder)
    if process.returncode != 0:
        # git quotes the address, whose login or query may be a token.
        said = without_login(process.stderr.decode(errors="replace"))
        reason = " ".join(word.partition("?")[0] for word in said.split())
        raise FetchError(f"git {words[0]} failed: {reason[-_LONGEST_REASON:]}")
    return process.stdout

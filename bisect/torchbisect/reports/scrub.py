"""Text from a trial, without what would describe the machine that ran or published it.

Logs come from other machines too, so most of this goes by shape and not by this machine's own names.
"""

import functools
import itertools
import os
import re
import socket
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from torchbisect.readers.credentials import FLAG, HIDDEN, LABEL, without_credentials
from torchbisect.reports.text import CONTROLS

Scrub = Callable[[str], str]

_PUBLIC = re.compile(r"https://(?:(?:docs\.|discuss\.)?pytorch\.org|numpy\.org|github\.com/pytorch)/[\w./#-]*")
_ADDRESS = re.compile(r"\b[a-zA-Z][a-zA-Z0-9+]{1,15}://[^\s'\"<>]*[^\s'\"<>.,;:)]")
_HOST = re.compile(r"(?<=host=')[^']+|(?<![\w.])(?!127\.)(?:\d{1,3}\.){3}\d{1,3}(?=:\d)")
_PATH = re.compile(
    r"(?<=\")/[^\"\n/]*+/[^\"\n]*+(?=\")|(?<=')/[^'\n/]*+/[^'\n]*+(?=')|"
    r"(?:(?<=-[IL])|(?<![\w./)\]<…~]))(?:/[^\s/:'\"(),;]+){2,}"
)
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/dev/", "/proc/", "/sys/", "/bin/")
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib/(?=python\d)")
_HOME = re.compile(r"/(?:home|Users)/[^/]+/?")
_BARE_LOGIN = re.compile(r"(?<![\w.-])[\w.-]{1,64}+:[^\s/:]{1,200}@[\w-]{1,63}\.[a-z][\w.-]*")
_SECRET = re.compile(
    rf"(?i)((?:{LABEL}['\"]?[ \t]{{0,8}}[=:]\s{{0,8}}|{FLAG}(?: |['\"], ))"
    r"(?:b?['\"])?(?:bearer |basic |token )?)[^\s'\",]+"
)
_SECRET_VARIABLE = re.compile(rf"(?i)(?:{LABEL}|_key|_pass)$")
_UNPRINTABLE = re.compile(rf"\x1b\[[0-9;?]*[a-zA-Z]|{CONTROLS.pattern}|[\ufffe\uffff]")
_ORDINARY = re.compile(r".{0,7}|[A-Za-z][a-z]{0,11}|\d+\.\d+\.\d+(?:\.dev\d+)?(?:\+\w+)?")
"""Values of variables that occur in any text: short ones, a word, a release."""
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)*")
_SHORTEST_BLURRED = 4
_SHORTEST_SECRET = 6
_COMMON_NAMES = ("root", "user", "runner", "localhost", "torch", "test", "python", "cuda", "conda", "cpu", "gpu")


def scrubber() -> Scrub:
    """A function that takes out addresses, paths, secrets, and this machine's names and variables."""
    host = socket.gethostname()
    names = {host, host.split(".")[0], Path.home().name, os.environ.get("USER", "")}
    private = {name for name in names if len(name) > 2 and name not in _COMMON_NAMES}
    # CUDA's images set variables such as CUDNN_VERSION=9.1.0.70, and a table's axes have the same values.
    private |= {value for name, value in os.environ.items() if not (_ORDINARY.fullmatch(value) or "VERSION" in name)}
    own = re.compile(rf"(?<![A-Za-z0-9])(?:{_any_of(private)})(?![A-Za-z0-9])")
    labelled = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    secrets = re.compile(_any_of([value for value in labelled if len(value) >= _SHORTEST_SECRET]))

    @functools.cache
    def scrub(text: str) -> str:
        text = _UNPRINTABLE.sub("", text)
        text = _ADDRESS.sub(lambda found: found[0] if _PUBLIC.fullmatch(found[0]) else "<address>", text)
        # Secrets go before paths, since a part of one may look like a path.
        text = without_credentials(_BARE_LOGIN.sub("<address>", secrets.sub(HIDDEN, text)))
        text = _SECRET.sub(rf"\1{HIDDEN}", _PATH.sub(_short_path, _HOST.sub("<address>", text)))
        return own.sub(HIDDEN, text)

    return scrub


def scrub_command(words: Sequence[str], scrub: Scrub) -> list[str]:
    return [
        HIDDEN if re.fullmatch(FLAG, before, re.IGNORECASE) and not word.startswith("-") else scrub(word)
        for before, word in itertools.pairwise(["", *words])
    ]


def _any_of(values: Collection[str]) -> str:
    # A signature has `N` for each number, which does not make `gpu-box-N` any less this machine's name.
    blurred = (one for value in values if len(one := _NUMBER.sub("N", value)) > _SHORTEST_BLURRED)
    return "|".join(map(re.escape, sorted({*values, *blurred}, key=len, reverse=True))) or "(?!)"


def _short_path(found: re.Match[str]) -> str:
    path = found[0]
    *above, inside = _LIBRARY.split(path)
    if above:
        return f"…/{inside}"
    if path.startswith(_SYSTEM):
        return path
    return "~" if _HOME.fullmatch(path) else f"…/{path.rstrip('/').rpartition('/')[2]}"

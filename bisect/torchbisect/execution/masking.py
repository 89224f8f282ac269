"""Keeps the secrets that a search knows of out of its log.

A secret is replaced by a mark such as `<hidden:HF_TOKEN>`. Only known values are replaced, each always by the same
mark. So two outputs that were equal stay equal, two that differed still differ, and a verdict does not change.
"""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict, replace

from torchbisect.evidence.failures.signature import signature_of
from torchbisect.evidence.long_outputs import pack, unpack
from torchbisect.evidence.matching import is_cut
from torchbisect.evidence.summary import matches
from torchbisect.facts.credentials import holds_credentials, is_among_credentials, is_setting_word
from torchbisect.model.errors import BisectError
from torchbisect.model.logins import LOGIN
from torchbisect.model.options import Sandbox, nearby
from torchbisect.model.outcome import Outcome, WholeOutput
from torchbisect.model.question import Question
from torchbisect.model.readings import Reading
from torchbisect.model.records import Record, Unbuildable
from torchbisect.model.scenario import Scenario
from torchbisect.model.snippet import Snippet
from torchbisect.model.trial import Observation
from torchbisect.readers.credentials import (
    credentials_in,
    flagged_credentials,
    looks_random,
    names_a_secret,
    shell_secrets,
)
from torchbisect.readers.requirements import split_checkout
from torchbisect.runtimes.transfer import files_under
from torchbisect.runtimes.visible_files import find_credentials

_Value = TypeVar("_Value")

_SHORTEST_SECRET = 4
"""A shorter value is never masked, since it would turn up by chance in any output."""
_SHORTEST_INSIDE_A_WORD = 8
"""A shorter secret is masked only where it stands as a word of its own."""
_SHORTEST_PIECE = 10
"""A start or an end of a random secret is masked too if it is this long, since long texts are printed cut short."""
_SHORTEST_IN_A_COMMAND = 6
"""A shorter secret is masked only in the output, and stays in the logged command."""
_MOST_NAMED = 3
"""How many hidden credential files the note names."""
_LARGEST_FILE = 1 << 20
# `test`, `DEBUG`, `int64`.
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,11}(?:8|16|32|64)?|[A-Z]{1,12}")
# Values that output holds for other reasons: `cuda:0`, `4096`, `1e-3`, `2.5.1+cpu`, `0,1`.
_DEVICE_OR_NUMBER = re.compile(r"(?:cuda|cpu):\d|-?\d{1,6}(?:[.,]\d{1,8})*(?:e-?\d+|\+\w{1,6})?")
# The variables of numerical libraries, whose error messages quote them, as `CUBLAS_WORKSPACE_CONFIG=:4096:8`.
_LIBRARY_SETTING = re.compile(r"OMP|MKL|OPENBLAS|ATEN|ONEDNN|DNNL|CU(?:DA|BLAS|DNN)|NVIDIA|NCCL|(?:PY)?TORCH|XLA|JAX")
_SWITCH_VALUE = re.compile(r"(?i)true|false|none|null")
"""A value that only turns something on or off, and so is no secret whatever its variable is called."""
# `NAME=value`, `export NAME="value"`, `name: value` and `"name": "value",`, as settings files have them.
_ASSIGNMENT = re.compile(r"""(?P<name>[\w.-]{1,80})["']?[ \t]*[=:][ \t]*(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s"']+)""")
_NETRC_PASSWORD = re.compile(r"\bpassword[ \t]+([^\s=:]\S*)")
"""`password hunter2`, as a `.netrc` has it."""
_CODE_LOCATIONS = ("file", "function")
"""Fields that are never masked: they hold no secret, and later stages use them to find the source code."""


class Mask:
    """Replaces known secrets in a text: the value of `-e HF_TOKEN=...` becomes `<hidden:HF_TOKEN>`."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` maps each secret value to the name in its mark."""
        self._marks: dict[str, str] = {}
        for value, name in secrets.items():
            for spelling in _spellings(value):
                self._marks.setdefault(spelling, f"<hidden:{name}>")
        self._longest_first = sorted(self._marks, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Return the text with a mark in place of each secret."""
        present = [_pattern_of(spelling) for spelling in self._longest_first if spelling in text]
        if not present:
            return text
        return re.sub("|".join(present), lambda match: self._marks[match[0]], text)

    def value(self, value: _Value) -> _Value:
        """Return a copy of a value that is made of structs and tuples, with every string in it masked."""
        masked: Any = value
        if not self._marks or isinstance(value, Enum):
            return value
        if isinstance(value, str):
            masked = self.text(value)
        elif isinstance(value, tuple):
            masked = tuple(self.value(item) for item in value)
        elif isinstance(value, WholeOutput) and value.packed:
            masked = WholeOutput(pack(self.text(unpack(value.packed))))
        elif isinstance(value, Struct):
            fields = {name: item for name, item in asdict(value).items() if name not in _CODE_LOCATIONS}
            masked = replace(value, **{name: self.value(item) for name, item in fields.items()})
        return masked  # type: ignore[no-any-return]


class Secrets:
    """What a search keeps to itself: the credential files that trials do not see, and the values that it never logs.

    Those values are the ones of `-e`, and the credentials in the scenarios' sources, arguments and credential files.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        scenarios: Sequence[Scenario],
        checkout: str | None = None,
        match: str | None = None,
        setup_folder: Path | None = None,
    ) -> None:
        """Collect the secrets, and make one mask for what trials print and one for the logged command.

        `checkout` is the user's own project as given to `--with`, such as `.[test]`, whose credential files count too.
        `match` is the pattern of `--match`, which is logged and must go on matching. `setup_folder` has the files that
        `--setup` wrote.
        """
        folders = [Path(scenario.folder) for scenario in scenarios]
        if checkout:
            project, _extras = split_checkout(checkout)
            folders.append(project.resolve())
        self._credential_paths = find_credentials(dict.fromkeys(folders), sandbox.mount)

        # Each dict here maps a secret's value to the name in its mark. A value of `-e` goes by its variable's name.
        variables = {value: name for name, value in sandbox.environment if _is_secret(name, value)}
        credentials = self._credentials(sandbox, scenarios, setup_folder)
        # A credential has no name, so it gets a number. With one mark for all, outputs that differ would look equal.
        numbered = {value: f"secret{number}" for number, value in enumerate(credentials, start=1)}
        names = {value: name for value, name in (numbered | variables).items() if len(value) >= _SHORTEST_SECRET}
        # Now sort them all. A certain secret is masked in the output and in the logged command. A doubtful one is
        # masked only in the output, and not even there if `--match` looks for it. Otherwise a command such as
        # `-e MODEL=resnet50 --match resnet50 -- --model resnet50` would no longer work as it was typed.
        certain = {}
        doubtful = {}
        for value, name in names.items():
            is_certain = value in numbered or names_a_secret(name) or looks_random(value)
            if is_certain and len(value) >= _SHORTEST_IN_A_COMMAND:
                certain[value] = name
            elif value not in (match or ""):
                doubtful[value] = name
        self.in_output = Mask(certain | doubtful)
        self._in_command = Mask(certain)
        self._match = match

    @property
    def notes(self) -> tuple[str, ...]:
        """A note for the user that names the credential files hidden from trials, or () if there are none.

        A program that fails for lack of such a file may not name the file itself.
        """
        # Git works without the files that are hidden inside `.git`, so they need no mention.
        names = [nearby(path) for path in self._credential_paths.hidden if ".git" not in path.parts]
        if not names:
            return ()
        listed = ", ".join(names[:_MOST_NAMED])
        if len(names) > _MOST_NAMED:
            listed += f" and {len(names) - _MOST_NAMED} more"
        return (f"Trials cannot see {listed}, which may hold credentials. If it is needed, add --mount {names[0]}.",)

    def masked(self, record: Record) -> Record:
        """Return a result with its free text masked. Ids, versions and locks stay as they are."""
        if isinstance(record, Observation):
            metrics = tuple(metric for metric in record.metrics if not self._is_secret_number(*metric))
            return replace(record, outcome=self._masked_outcome(record.outcome), metrics=metrics)
        if isinstance(record, Unbuildable):
            return replace(record, reason=self.in_output.text(record.reason))
        if isinstance(record, Reading | Snippet):
            return self.in_output.value(record)
        return record

    def masked_question(self, question: Question) -> Question:
        """Return the question without the secrets that were typed in its command."""
        mask = self._in_command
        scenarios = [
            replace(scenario, arguments=mask.value(scenario.arguments), match=mask.text(scenario.match))
            for scenario in question.scenarios
        ]
        return replace(
            question,
            scenarios=tuple(scenarios),
            command=mask.value(question.command),
            options=mask.value(question.options),
            criterion=replace(question.criterion, match=mask.value(question.criterion.match)),
        )

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        """Mask the message of an error that quotes what a command printed, as that of a failed `--setup` does."""
        try:
            yield
        except BisectError as error:
            error.args = self.in_output.value(error.args)
            raise

    def _masked_outcome(self, outcome: Outcome) -> Outcome:
        """Mask an outcome's texts and its compressed output, and record whether `--match` fitted the unmasked text.

        That is recorded only if it is known for all of the output. A long output is cut: it has lost its middle. The
        trial then searched the whole as it was printed, and `searched_for` is the pattern that it used.
        """
        masked = self.in_output.value(outcome)
        was_all_searched = not is_cut(outcome) or outcome.searched_for == self._match
        if self._match and was_all_searched and masked != outcome:
            # The pattern may describe a part of a secret, or happen to fit the mark in its place.
            matched = matches(outcome, signature_of(outcome), re.compile(self._match, re.MULTILINE))
            masked = replace(masked, searched_for=self._in_command.text(self._match), matched_unmasked=matched)
        return masked

    def _is_secret_number(self, name: str, value: float) -> bool:
        """Tell whether a metric is a printed secret: `PIN=4711` reads like `loss=0.25`."""
        digits = f"{value:.0f}"
        return names_a_secret(name) and self.in_output.text(digits) != digits

    def _credentials(self, sandbox: Sandbox, scenarios: Sequence[Scenario], setup_folder: Path | None) -> list[str]:
        """Collect the credentials in the scenarios, inside the values of `-e`, and in credential files."""
        credentials: list[str] = []
        for scenario in scenarios:
            credentials += _secrets_of_scenario(scenario)
        for _, value in sandbox.environment:
            credentials += credentials_in(value)
        # Trials see the credential files that are committed to git. The local backend is no sandbox, so a trial there
        # can read even a hidden one by its absolute path.
        files = [*self._credential_paths.hidden, *self._credential_paths.committed]
        for mount in map(Path, sandbox.mount):
            if holds_credentials(mount):
                files += files_under(mount) if mount.is_dir() else [mount]
        if setup_folder:
            files += filter(is_among_credentials, files_under(setup_folder))
        for file in files:
            credentials += (value for value in _secrets_of_settings(_read(file)) if not _is_placeholder(value))
        return list(dict.fromkeys(credentials))


def _is_placeholder(value: str) -> bool:
    """Tell whether a settings file's secret is a short word or number, such as `test`, which any output may hold."""
    if len(value) >= _SHORTEST_INSIDE_A_WORD:
        return False
    return bool(_PLAIN_WORD.fullmatch(value) or _DEVICE_OR_NUMBER.fullmatch(value))


def _is_secret(name: str, value: str) -> bool:
    """Tell whether a variable's value must be masked. It must, unless it is plainly a setting."""
    if _SWITCH_VALUE.fullmatch(value):
        return False
    if names_a_secret(name) or LOGIN.search(value):
        return True
    is_path = all(part.startswith(("/", "./", "../")) for part in value.split(os.pathsep))
    # A random token may begin with a slash too, so such a value counts as a path only if it exists.
    if is_path and (not looks_random(value) or os.path.exists(value.split(os.pathsep)[0])):
        return False
    is_setting = _LIBRARY_SETTING.match(name) or _DEVICE_OR_NUMBER.fullmatch(value) or is_setting_word(value)
    return not is_setting


def _secrets_of_settings(text: str) -> Iterator[str]:
    """Yield the secrets in a credential file. Its other values, such as a model's name, are not the user's secrets."""
    yield from credentials_in(text)
    yield from _NETRC_PASSWORD.findall(text)
    for assignment in _ASSIGNMENT.finditer(text):
        value = assignment["value"].strip("\"'")
        if (names_a_secret(assignment["name"]) or looks_random(value)) and not _SWITCH_VALUE.fullmatch(value):
            yield value
    # The file may hold nothing but a token.
    if looks_random(text) and len(text.split()) == 1:
        yield text.strip()


def _secrets_of_scenario(scenario: Scenario) -> Iterator[str]:
    """Yield the credentials that are written out in a scenario's arguments and sources."""
    yield from sorted(flagged_credentials(scenario.arguments))
    sources = [_read(Path(scenario.folder, name)) for name in scenario.files if _is_named_source(scenario, name)]
    # The values of bisect's own variables whose names mark them as secrets, as `-- --key $API_KEY` passes one on.
    own_secrets = shell_secrets().values()
    for text in (*scenario.arguments, *sources):
        yield from (value for value in own_secrets if value in text)
        for value in credentials_in(text):
            if _is_literal(value, text):
                yield value


def _is_named_source(scenario: Scenario, name: str) -> bool:
    """Tell whether to search one of a scenario's files for secrets.

    For a script, the script and every `.py` file are searched. A command's files are a whole project, so only those
    named in its arguments are searched.
    """
    if scenario.script:
        return name == scenario.script or name.endswith(".py")
    return any(name in argument for argument in scenario.arguments)


def _is_literal(value: str, source: str) -> bool:
    """Tell whether a value found in source code is a secret written out, and not the name of a variable.

    `password = "hunter2!"` holds a secret, and `password = chosen` does not.
    """
    if _is_placeholder(value):
        return False
    is_quoted = f'"{value}"' in source or f"'{value}'" in source
    could_be_a_variable = value.isidentifier() and value.replace("_", "").isalpha()
    return is_quoted or not could_be_a_variable


def _read(file: Path) -> str:
    """Read the start of a plain file. One that cannot be read holds nothing that a trial could print."""
    if not file.is_file():
        return ""
    try:
        with file.open(encoding="utf-8", errors="replace") as opened:
            return opened.read(_LARGEST_FILE)
    except OSError:
        return ""


def _spellings(value: str) -> Iterator[str]:
    """Yield the ways in which a program may print a value: as it is, escaped, encoded, by line, or cut short."""
    raw = value.encode(errors="surrogateescape")
    yield value
    yield repr(value)[1:-1]  # As Python escapes it, without the quotes.
    yield json.dumps(value)[1:-1]
    yield quote(raw, safe="")  # As in a URL.
    if len(value) >= _SHORTEST_INSIDE_A_WORD:
        yield base64.b64encode(raw).decode().rstrip("=")
    yield from (line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_PIECE)
    if looks_random(value) and re.fullmatch(r"[\w+/=-]{1,200}", value):
        for length in range(_SHORTEST_PIECE, len(value)):
            yield from (value[:length], value[-length:])


def _pattern_of(spelling: str) -> str:
    """Return the regular expression for one spelling of a secret. A short spelling matches only as a whole word."""
    if len(spelling) >= _SHORTEST_INSIDE_A_WORD:
        return re.escape(spelling)
    return rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])"

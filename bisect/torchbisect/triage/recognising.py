"""Tells whether a trial's error is the one that a report is about.

A signature is a trial's error, as `Kind: message`. The report's `bystanders` are the lines that somebody else wrote.
"""

import re

from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.measurement import OUTPUT_MATCHES

_WORDS_COMPARED = 6
"""How many of an error's first words another must have, to count as the same error."""
_CANNOT_RUN_HERE = re.compile(
    r"(?:Name|ModuleNotFound|FileNotFound|Syntax|Connection|URL|OS|LocalEntryNotFound)Error|gaierror"
    r"|NVIDIA driver|not compiled with CUDA|No CUDA GPUs"
)
"""Failures of a script that lacks something here: a name, a module, a file, the network or a GPU."""


def is_reported(signature: str, report: BugReport) -> bool:
    """Tell whether a trial's error, given as its signature, is one that the report quotes.

    Only words are compared, since a signature has lost its numbers and paths.
    """
    if signature.startswith(OUTPUT_MATCHES):  # Those words were taken from the report, or given by the user.
        return True
    kind, _, message = signature.partition(": ")
    words = _words(message)[:_WORDS_COMPARED]
    # A crash, such as SIGSEGV, and an error without a message are known by their name alone.
    if not words or kind.startswith("SIG"):
        words = _words(kind)[:1]
    # The reporter's own lines as one text, since a message may begin on the line below its exception, or be wrapped.
    own_text = " ".join(line.text for line in report.lines if line.number not in report.bystanders)
    if words and " ".join(words) in " ".join(_words(own_text)):
        return True
    error = report.failing.error or report.probable.error
    # Or the report quotes only a part of the message, such as a status code, and the signature has those words.
    reported = _words(error.value)[:_WORDS_COMPARED] if error else []
    return bool(reported) and set(reported) <= set(_words(signature))


def may_be_the_bug(signature: str, report: BugReport) -> bool:
    """Tell whether a failure may be the reported one, rather than that of a script which lacks something."""
    return is_reported(signature, report) or not _CANNOT_RUN_HERE.search(signature)


def _words(text: str) -> list[str]:
    """Return a text's words in lower case, with a crash named as a signature names it."""
    text = re.sub(r"segmentation fault|seg ?fault\w*", "sigsegv", text.lower())
    text = text.replace("floating point exception", "sigfpe").replace("aborted", "sigabrt")
    return re.findall(r"[a-z_]{3,}", text)

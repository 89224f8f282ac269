"""Tells whether a trial's error is the one that a report is about.

A signature is a trial's error, as `Kind: message`. The report's `bystanders` are the lines that somebody else wrote.
"""

import re

from torchbisect.readers.report.statements import BugReport, Wish
from torchbisect.triage.inverting import NO_ERROR, is_expected_as_the_bug
from torchbisect.triage.measurement import OUTPUT_MATCHES

_WORDS_COMPARED = 6
"""How many of an error's first words another must have, to count as the same error."""
_CANNOT_RUN_HERE = re.compile(
    r"(?:Name|ModuleNotFound|FileNotFound|Syntax|Connection|URL|OS|LocalEntryNotFound)Error|gaierror"
    r"|NVIDIA driver|not compiled with CUDA|No CUDA GPUs"
)
"""Failures of a script that lacks something here: a name, a module, a file, the network or a GPU."""
_NOTHING_WAS_RAISED = re.compile(rf"AssertionError: (?:{NO_ERROR}|\w+ not raised)|Failed: DID NOT RAISE")
"""How an inverted script, unittest and pytest fail for want of an error."""


def is_reported(signature: str, report: BugReport) -> bool:
    """Tell whether a trial's error, given as its signature, is one that the report quotes.

    Only words are compared, since a signature has lost its numbers and paths.
    """
    if signature.startswith(OUTPUT_MATCHES):  # Those words were taken from the report, or given by the user.
        return True
    if report.expectation.wish is Wish.AN_ERROR:
        return bool(_NOTHING_WAS_RAISED.search(signature))
    kind, _, message = signature.partition(": ")
    words = _words(message)[:_WORDS_COMPARED]
    # A crash, such as SIGSEGV, and an error without a message are known by their name alone.
    if not words or kind.startswith("SIG"):
        words = _words(kind)[:1]
    # The reporter's own lines as one text, since a message may begin on the line below its exception, or be wrapped.
    left_out = report.bystanders | report.expectation.lines
    own_text = " ".join(line.text for line in report.lines if line.number not in left_out)
    if words and " ".join(words) in " ".join(_words(own_text)):
        return True
    error = report.failing.error or report.probable.error
    if not error:
        return is_expected_as_the_bug(signature, report)
    # Or the report quotes only a part of the message, such as a status code, and the signature has those words.
    reported = _words(error.value)[:_WORDS_COMPARED]
    return bool(reported) and set(reported) <= set(_words(signature))


def may_be_the_bug(signature: str, report: BugReport) -> bool:
    """Tell whether a failure may be the reported one, rather than that of a script which lacks something."""
    return is_reported(signature, report) or not _CANNOT_RUN_HERE.search(signature)


def may_be_the_right_behaviour(signature: str, report: BugReport) -> bool:
    """Tell whether a failure may be what the report asks for, so that the release which brought it would be the fix."""
    wish = report.expectation.wish
    if signature.startswith(OUTPUT_MATCHES):
        return wish is Wish.UNCLEAR
    if _NOTHING_WAS_RAISED.search(signature):
        # Unless the report asks for an error, its test may expect the very one that is the bug.
        return wish is Wish.NONE and not is_reported(signature, report)
    return wish is Wish.UNCLEAR or (wish is not Wish.NONE and not is_reported(signature, report))


def _words(text: str) -> list[str]:
    """Return a text's words in lower case, with a crash named as a signature names it."""
    text = re.sub(r"segmentation fault|seg ?fault\w*", "sigsegv", text.lower())
    text = text.replace("floating point exception", "sigfpe").replace("aborted", "sigabrt")
    return re.findall(r"[a-z_]{3,}", text)

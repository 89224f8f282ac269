"""What `bisect doctor` found, on a terminal."""

from tabulate import tabulate

from torchbisect.reports.text import printable
from torchbisect.runtimes.diagnosis import Diagnosis


def show_diagnosis(diagnosis: Diagnosis) -> str:
    rows = [(one.subject, one.state.value, f"{one.detail}\n{one.advice}".strip()) for one in diagnosis.findings]
    return printable(tabulate(rows, tablefmt="plain", disable_numparse=True))

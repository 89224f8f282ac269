"""What `bisect doctor` found, on a terminal."""

from tabulate import tabulate

from torchbisect.reports.text import printable
from torchbisect.runtimes.diagnosis import Diagnosis


def show_diagnosis(diagnosis: Diagnosis) -> str:
    """Lay out a row for each thing that was checked, with any advice under its detail."""
    rows = [
        (finding.subject, finding.state.value, f"{finding.detail}\n{finding.advice}".strip())
        for finding in diagnosis.findings
    ]
    return printable(tabulate(rows, tablefmt="plain", disable_numparse=True))

"""Check that the regression table's scenarios end the same way in lean environments. Exits with 1 if not.

    python results/lean.py
    python results/lean.py --torch 2.5..2.9

Options go to `bisect matrix`, which resumes from results/runs/lean.
"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchbisect.execution.log import read_log
from torchbisect.matrices.cells.cell import Cell, CellStatus
from torchbisect.matrices.cells.merge import cells_of

HERE = Path(__file__).resolve().parent


def differences(lean_cells: Sequence[Cell], published: Sequence[Cell]) -> Iterator[str]:
    """Describe each lean cell that differs from the published one, or that needed the full environment."""
    full_cells = {(cell.row, cell.combination.torch): cell for cell in published}
    for cell in lean_cells:
        full = full_cells.get((cell.row, cell.combination.torch))
        if full is None:
            continue
        where = f"{cell.row} on {cell.combination.torch}"
        if (cell.status, cell.reason) != (full.status, full.reason):
            yield f"{where}: {cell.status} ({cell.reason}), and in the table {full.status} ({full.reason})"
        elif not cell.lean:
            yield f"{where}: it needed the full environment"
        elif cell.note != full.note:
            yield f"{where}: {cell.note or 'no note'}, and in the table {full.note or 'no note'}"


def main(options: Sequence[str]) -> int:
    """Run the lean matrix, print how it differs from the regression table, and return the exit code."""
    results = HERE / "runs" / "lean"
    command = [Path(sys.executable).with_name("bisect"), "matrix", HERE / "lean.toml", "--results", results]
    exit_code = subprocess.run([*command, "--lean", "--device", "cpu", *options], check=False).returncode
    if exit_code:
        return exit_code
    cells = [cell for cell in cells_of(read_log(results)).cells if cell.status is not CellStatus.NOT_RUN]
    exceptions = list(differences(cells, cells_of(read_log(HERE / "regressions")).cells))
    releases = {cell.combination.torch for cell in cells}
    print(f"\n{len(cells)} cells on {len(releases)} releases; exceptions: {len(exceptions)}", *exceptions, sep="\n")
    return 1 if exceptions else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Shrink the scripts in `reported/` with `bisect run`, or with shrinkray, and count the lines that are left.

    python benchmarks/shrinking.py bisect --results /tmp/shrunk
    python benchmarks/shrinking.py shrinkray --results /tmp/shrunk --shrinkray PATH rank_cards

Each search is given its known sides. shrinkray 26.4.14 gets a minute too, and a test that runs both sides in the
store's own environments. Its candidates run under bubblewrap, which must be on PATH.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

from torchbisect.api.workbench import Workbench
from torchbisect.investigation.shrinking.finishing import code_lines
from torchbisect.model.options import TrialOptions
from torchbisect.pytorch.lean.form import lean

FOLDER = Path(__file__).resolve().parent / "reported"
BISECT = Path(sys.executable).with_name("bisect")
SECONDS = 60
SANDBOX = (
    'bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --tmpfs /tmp --chdir /tmp --ro-bind "$1" /tmp/s.py'
)


def with_bisect(script: Path, case: dict) -> tuple[str, str]:
    """Return the snippet, or the whole script if there is none, and the function or operator that the answer names."""
    package = case["package"]
    torch = f"{case['good']},{case['bad']}" if package == "torch" else case["torch"] or "none"
    command = [BISECT, "run", script.name, "--torch", torch, "--python", case["python"]]
    command += ["--good", f"{package}={case['good']}", "--bad", f"{package}={case['bad']}"]
    command += [f"--with={requirement}" for requirement in case["with"]]
    command += ["--device", "cpu", "--backend", "bubblewrap", "--json"]
    with open(script.with_name("messages.txt"), "w") as messages:
        answer = subprocess.run(command, cwd=script.parent, stdout=subprocess.PIPE, stderr=messages, check=False).stdout
    script.with_name("answer.json").write_bytes(answer)
    code = json.loads(answer or "{}").get("code") or {}
    snippet = script.parent / (code.get("reproducer") or script.name)
    return snippet.read_text(), code.get("operator") or ", ".join(code.get("definitions") or [])


def python_of(case: dict, side: str, cleanup: ExitStack) -> str:
    """Return the shell's words that run a candidate on one side. The environment is kept until `cleanup` ends."""
    values = {"torch": case["torch"] or "none", "python": case["python"], case["package"]: case[side]}
    values |= dict(requirement.split("==") for requirement in case["with"])
    bench = cleanup.enter_context(Workbench(TrialOptions(device="cpu", backend="bubblewrap")))
    _, lock = bench.lock(",".join(f"{name}={value}" for name, value in values.items()))
    environment = cleanup.enter_context(bench.store.use(lean(lock, False) or lock, bench.runtime.finish))
    bytecode = f"--setenv PYTHONPYCACHEPREFIX {shlex.quote(str(environment.bytecode))}"
    return f"timeout 20 {SANDBOX} {bytecode} {shlex.quote(str(environment.python))} s.py"


def with_shrinkray(script: Path, case: dict, shrinkray: str) -> tuple[str, str]:
    """Return the script as shrinkray has left it when the time is up, and how many candidates it tested."""
    test = script.with_name("test.sh")
    count = script.with_name("count")
    with ExitStack() as cleanup:
        lines = [
            "#!/bin/sh",
            f"echo >> {shlex.quote(str(count))}",
            f"output=$({python_of(case, 'bad', cleanup)} 2>&1) && exit 1",
            f'echo "$output" | grep -qF {shlex.quote(case["error"])} || exit 1',
            python_of(case, "good", cleanup),
        ]
        test.write_text("\n".join(lines) + "\n")
        test.chmod(0o755)
        subprocess.run([test, script], capture_output=True, check=True)
        count.unlink()
        command = ["timeout", "--signal=INT", "--kill-after=10", str(SECONDS), shrinkray, "--ui=basic"]
        command += ["--timeout=45", "--input-type=arg", test, script]
        with open(script.with_name("messages.txt"), "w") as messages:
            subprocess.run(command, cwd=script.parent, stdout=messages, stderr=messages, check=False)
    return script.read_text(), f"{len(count.read_text())} tests"


def main() -> None:
    """Shrink the chosen scripts one after another, and print a line for each and the median."""
    cases = tomllib.loads((FOLDER / "cases.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tool", choices=("bisect", "shrinkray"))
    parser.add_argument("names", nargs="*", help="scripts of reported/cases.toml; by default all")
    parser.add_argument("--results", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--shrinkray", default="shrinkray", help="its command")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - cases.keys():
        parser.error(f"there is no script {unknown.pop()}")

    counts = []
    for name in options.names or cases:
        folder = options.results / options.tool / name
        folder.mkdir(parents=True)
        script = Path(shutil.copy(FOLDER / f"{name}.py", folder))
        before = code_lines(script.read_text())
        began = time.monotonic()
        if options.tool == "bisect":
            text, remark = with_bisect(script, cases[name])
        else:
            text, remark = with_shrinkray(script, cases[name], options.shrinkray)
        counts.append(code_lines(text))
        print(f"{name:20} {before} to {counts[-1]:2} lines {time.monotonic() - began:4.0f} s  {remark}", flush=True)
    print(f"the median is {statistics.median(counts):g} lines")


if __name__ == "__main__":
    main()

"""Run `bisect run` on GPU failures whose causes are known, and say how right and how quick its answers are.

python benchmarks/gpu_faults.py .venv training --results /tmp/faults
"""

import argparse
import json
import statistics
import subprocess
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parent / "faults"


class Measurement(NamedTuple):
    """What one search gave, and how long it took."""

    name: str
    verdict: str
    """`true`, `false`, or `none` where no cause was given."""
    seconds_to_cause: float | None
    seconds: float
    snippet_fails: bool


def measure(name: str, known: dict, options: argparse.Namespace) -> Measurement:
    """Search one script, keep its progress messages with their times, and run its snippet."""
    script = f"{name}.py" if (FOLDER / f"{name}.py").exists() else name
    results = options.results / name
    command = ["bisect", "run", script, "--torch", f"env:{options.environment}", "--results", str(results)]
    command += ["--backend", options.backend, "--budget", options.budget, "--offline", "--fresh", "--json"]
    began = time.monotonic()
    seconds_to_cause = None
    with open(options.results / f"{name}.json", "w+") as output, open(options.results / f"{name}.txt", "w") as messages:
        arguments = [*command, *known.get("arguments", ())]
        with subprocess.Popen(arguments, cwd=FOLDER, stdout=output, stderr=subprocess.PIPE, text=True) as search:
            for line in search.stderr:
                elapsed = time.monotonic() - began
                print(f"{elapsed:6.1f} {line}", end="", file=messages, flush=True)
                if seconds_to_cause is None and line.startswith("Cause: ") and says_it(line, known):
                    seconds_to_cause = elapsed
        seconds = time.monotonic() - began
        output.seek(0)
        answer = json.loads(output.read() or "{}")

    verdict = "none"
    if answer.get("fault"):
        verdict = "true" if answer["fault"]["kind"] == known["kind"] and says_it(answer["cause"], known) else "false"
    snippet = results / "minimal.py"
    snippet_fails = False
    if known.get("snippet") and snippet.exists():
        python = options.environment / "bin" / "python"
        snippet_fails = subprocess.run([python, snippet], capture_output=True).returncode != 0
    measurement = Measurement(name, verdict, seconds_to_cause, seconds, snippet_fails)
    to_cause = "-" if seconds_to_cause is None else f"{seconds_to_cause:.0f}"
    print(f"{name:30} {verdict:5} {to_cause:>4} s {seconds:4.0f} s  {answer.get('workarounds')}", flush=True)
    return measurement


def says_it(cause: str, known: dict) -> bool:
    """Tell whether a cause has all the words that the known answer asks for."""
    return all(words in cause for words in known["says"])


def summarize(group: str, measurements: list[Measurement], answers: dict) -> None:
    """Print the counts and the medians of one group of scripts."""
    verdicts = [measurement.verdict for measurement in measurements]
    raising = [measurement for measurement in measurements if answers[measurement.name].get("snippet")]
    # A cause that was never given counts as later than any other.
    to_cause = statistics.median(measurement.seconds_to_cause or float("inf") for measurement in measurements)
    to_answer = statistics.median(measurement.seconds for measurement in measurements)
    print(
        f"{group}: {verdicts.count('true')} true and {verdicts.count('false')} false of {len(verdicts)}; "
        f"{sum(measurement.snippet_fails for measurement in raising)} of {len(raising)} snippets; "
        f"median {to_cause:.0f} s to the cause, {to_answer:.0f} s to the answer"
    )


def main() -> None:
    """Measure the scripts that need the GPU alone, and then the others side by side."""
    groups = tomllib.loads((FOLDER / "answers.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=lambda text: Path(text).absolute(), help="a venv with torch and timm")
    parser.add_argument("groups", nargs="+", choices=list(groups))
    parser.add_argument("--results", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--at-once", type=int, default=4, help="how many searches share the GPU")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--budget", default="10m", help="for each search")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)

    answers = {name: known for group in options.groups for name, known in groups[group].items()}
    alone = [name for name in answers if answers[name].get("alone")]
    measurements = [measure(name, answers[name], options) for name in alone]
    with ThreadPoolExecutor(options.at_once) as pool:
        sharing = [pool.submit(measure, name, answers[name], options) for name in answers if name not in alone]
    measurements += [future.result() for future in sharing]
    for group in options.groups:
        summarize(group, [measurement for measurement in measurements if measurement.name in groups[group]], answers)


if __name__ == "__main__":
    main()

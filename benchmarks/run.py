"""Measure the figures of docs/benchmarks.md. Run it on an idle machine.

make bench
make bench ARGS='cold --cases 1 --runs 1'
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import real
import simulated

PARTS = {
    "overhead": simulated.overhead,
    "calibration": simulated.calibration,
    "bayesect": simulated.against_bayesect,
    "warm": real.warm,
    "many": real.many,
    "plan": real.plan,
    "cold": real.cold,
    "desk": real.desk,
    "scan": real.scan,
    "demo": real.demo,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--histories", type=int, default=100, help="simulated histories at each rate")
    parser.add_argument("--cases", type=int, default=len(real.CASES), help="how many of the real cases")
    parser.add_argument("--rivals", default="uv", help="the searches by hand that `cold` measures: uv, pip or both")
    parser.add_argument("--runs", type=int, default=3, help="how many runs `cold` and `demo` take the median of")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or PARTS:
        print(f"\n{name}", flush=True)
        for line in PARTS[name](options):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()

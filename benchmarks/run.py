"""Measure the figures of docs/benchmarks.md. Run it on an idle machine.

make bench
make bench ARGS='cold --cases module_children_reorder --ways bubblewrap,uv --runs 1'
make bench ARGS='profile --ways bubblewrap'
"""

import argparse
import sys
from collections.abc import Callable, Collection
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import cold
import real
import simulated

PARTS = {
    "overhead": simulated.overhead,
    "calibration": simulated.calibration,
    "bayesect": simulated.against_bayesect,
    "warm": real.warm,
    "many": real.many,
    "plan": real.plan,
    "cold": cold.cold,
    "desk": cold.desk,
    "freezes": cold.freezes,
    "profile": cold.profile,
    "scan": cold.scan,
    "demo": cold.demo,
}


def names_among(known: Collection[str]) -> Callable[[str], list[str]]:
    """Make the parser of an option that takes some of these names, with commas between them."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := set(names) - set(known):
            raise argparse.ArgumentTypeError(f"there is no {unknown.pop()}")
        return names

    return parse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--histories", type=int, default=100, help="simulated histories at each rate")
    parser.add_argument("--cases", type=names_among(cold.ENDS), help=f"some of {','.join(cold.ENDS)}")
    parser.add_argument("--ways", type=names_among(cold.WAYS), help=f"some of {','.join(cold.WAYS)}")
    parser.add_argument("--runs", type=int, default=3, help="how many runs from an empty store give each median")
    parser.add_argument("--runs-by-hand", type=int, help="the same for a search by hand; by default --runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or PARTS:
        print(f"\n{name}", flush=True)
        for line in PARTS[name](options):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()

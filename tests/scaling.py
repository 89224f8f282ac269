"""How the time of a job grows with its size."""

import statistics
import time


def tenfold_cost(prepare, size):
    """How many times the CPU time of `size` the job takes at ten times that. `prepare(size)` gives the job to time.

    A machine's speed drifts, and one short run can fall wholly in a fast spell. So each large run is held against ten
    small ones around it, which take about as long, and the middle one of three such ratios counts.
    """

    def seconds(count):
        job = prepare(count)
        start = time.process_time()
        job()
        return time.process_time() - start

    def ratio():
        before = [seconds(size) for _ in range(5)]
        large = seconds(10 * size)
        after = [seconds(size) for _ in range(5)]
        return large / statistics.mean(before + after)

    return statistics.median(ratio() for _ in range(3))

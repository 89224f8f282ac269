#!/usr/bin/env python
"""Height profile and walking time of trails over an elevation raster."""
import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import gaussian_filter

CELL_M = 30.0
SHAPE = (48, 64)
RASTER_DTYPE = "float32"
SAMPLE_EVERY_M = 25.0
TRAILS = {
    "ridge": [(100, 100), (600, 500), (1200, 1500)],
    "valley": [(1300, 80), (900, 700), (700, 1200), (200, 1800)],
    "loop": [(400, 400), (400, 1000), (1000, 1000), (400, 400)],
}


class Terrain(object):

    def __init__(self, heights):
        self.heights = heights
        self.north = np.arange(heights.shape[0]) * CELL_M
        self.east = np.arange(heights.shape[1]) * CELL_M
        self._lookup = RegularGridInterpolator((self.north, self.east), heights)

    @classmethod
    def synthetic(cls, seed):
        noise = np.random.default_rng(seed).normal(size=SHAPE)
        hills = gaussian_filter(noise, sigma=6.0)
        hills = (hills - hills.min()) / (hills.max() - hills.min())
        return cls((420.0 + 260.0 * hills).astype(RASTER_DTYPE))

    def height_at(self, points):
        return self._lookup(points)

    def steepest(self):
        dn, de = np.gradient(self.heights, CELL_M)
        return float(np.degrees(np.arctan(np.hypot(dn, de).max())))


def resample(waypoints):
    corners = np.asarray(waypoints, dtype=float)
    legs = np.linalg.norm(np.diff(corners, axis=0), axis=1)
    along = np.concatenate([[0.0], np.cumsum(legs)])
    marks = np.arange(0.0, along[-1], SAMPLE_EVERY_M)
    north = np.interp(marks, along, corners[:, 0])
    east = np.interp(marks, along, corners[:, 1])
    return marks, np.column_stack([north, east])


def walking_minutes(marks, heights):
    run = np.diff(marks)
    slope = np.diff(heights) / run
    kmh = 6.0 * np.exp(-3.5 * np.abs(slope + 0.05))
    return float(np.sum(run / 1000.0 / kmh) * 60.0)


def describe(terrain, waypoints):
    marks, points = resample(waypoints)
    heights = terrain.height_at(points)
    change = np.diff(heights)
    up = change[change > 0].sum()
    down = -change[change < 0].sum()
    return marks[-1], up, down, walking_minutes(marks, heights)


def legend(terrain, bands=4):
    counts, edges = np.histogram(terrain.heights, bins=bands)
    for count, low, high in zip(counts, edges[:-1], edges[1:]):
        hectares = count * CELL_M ** 2 / 1e4
        print("%4.0f to %4.0f m: %6.1f ha" % (low, high, hectares))


def main():
    terrain = Terrain.synthetic(seed=2023)
    print("raster %dx%d, steepest slope %.1f deg" % (SHAPE + (terrain.steepest(),)))
    legend(terrain)
    print("%-8s %8s %6s %6s %6s" % ("trail", "metres", "up", "down", "min"))
    for name in sorted(TRAILS):
        print("%-8s %8.0f %6.0f %6.0f %6.1f" % ((name,) + describe(terrain, TRAILS[name])))


if __name__ == "__main__":
    main()

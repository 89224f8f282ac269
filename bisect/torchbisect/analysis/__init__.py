"""The analyzer: a log as one pandas DataFrame of judged trials, and what is read from that frame.

`trials` gives each trial its verdict, `tallies` adds the verdicts up, and `boundaries` finds where they change along an
axis. `search` does this for one search, and `logs` for all that a log holds. The answer, the tables and the site count
nothing themselves.
"""

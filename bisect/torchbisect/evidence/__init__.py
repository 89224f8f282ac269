"""Decides what trials prove: whether each shows the bug, how often the bug shows, and which trials are still needed."""

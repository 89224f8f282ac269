"""Runs other programs on this machine, such as uv and git."""

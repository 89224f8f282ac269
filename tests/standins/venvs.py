"""A virtual environment that holds the stand-in torch, as a user's own `env:PATH`."""

import subprocess

from standins.torch_source import torch_files


def make_venv(python, folder):
    """Make `folder`/venv with torch 2.6.0, and return its site-packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    site = next((folder / "venv").glob("lib/*/site-packages"))
    files = torch_files("2.6.0", cuda="12.4", cudnn="9.1.0", shipping="bundled")
    for name, data in (files | {"torch-2.6.0.dist-info/METADATA": "Name: torch\nVersion: 2.6.0\n"}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return site

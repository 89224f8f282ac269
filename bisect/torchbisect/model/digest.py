"""Short, stable names for values."""

import hashlib
import os

import msgspec


def digest(*values: object) -> str:
    """Hash values to sixteen hex digits. Logs store these, so the encoding must never change."""
    return hashlib.sha256(msgspec.json.encode(values, enc_hook=str, order="deterministic")).hexdigest()[:16]


def sha256_of(path: str | os.PathLike[str]) -> str:
    """Return a file's SHA-256, in hex."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Copies a wheel that was built here, with another version or without its code."""

import re
import shutil
import zipfile
from pathlib import Path

from packaging.utils import parse_wheel_filename

from torchbisect.catalog.wheels.metadata import METADATA

_VERSIONED_FOLDER = re.compile(r"^[^/]+\.(dist-info|data)(?=/)")
"""A top folder whose name has the version in it: `pkg-1.0.dist-info` or `pkg-1.0.data`."""
_VERSION_LINE = re.compile(rb"^Version: .*", re.MULTILINE)
_REQUIREMENT = re.compile(rb"^Requires-(?:Dist|Python): [^;\r\n]*", re.MULTILINE)
"""A line of METADATA that bounds a package or Python, up to its marker."""
_DOT_AFTER_VERSION = re.compile(rb"(?<=\d)\.(?=\s*(?:[,)]|$))")
_ZIP64_FROM_BYTES = 1 << 30
"""A larger file is written in the ZIP64 format, which has to be chosen before its size is known to the writer."""


def repack(wheel: Path, folder: Path, local: str, *, metadata_only: bool = False) -> Path:
    """Copy a wheel into `folder`, with `local` as the part of its version after `+`. Return the copy's path.

    With `metadata_only` it fits any Python and holds no code: a resolver reads it, and the real wheel takes its place.
    """
    name, _, *tags = wheel.stem.split("-")
    if metadata_only:
        tags = ["py3", "none", "any"]
    _, built_version, _, _ = parse_wheel_filename(wheel.name)
    version = f"{built_version.public}+{local}" if local else str(built_version)
    target = folder / f"{name}-{version}-{'-'.join(tags)}.whl"
    dist_info = f"{name}-{version}.dist-info"
    record = f"{dist_info}/RECORD"

    with zipfile.ZipFile(wheel) as original, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as copy:
        for member in original.infolist():
            new_name = _VERSIONED_FOLDER.sub(rf"{name}-{version}.\1", member.filename)
            if metadata_only:
                is_kept = new_name == f"{dist_info}/WHEEL"
            else:
                is_kept = new_name != record
            if METADATA.fullmatch(member.filename):
                version_line = f"Version: {version}".encode()
                metadata = _without_stray_dots(original.read(member))
                copy.writestr(new_name, _VERSION_LINE.sub(version_line, metadata, count=1))
            elif is_kept:
                _copy_member(original, member, copy, new_name)
        # Names have changed, so the RECORD is new. It needs no hashes.
        copy.writestr(record, "".join(f"{path},,\n" for path in [*copy.namelist(), record]))
    return target


def _without_stray_dots(metadata: bytes) -> bytes:
    """Turn a bound such as `>=3.` into `>=3`. Old tools let it pass, and uv refuses the whole wheel for it."""
    return _REQUIREMENT.sub(lambda line: _DOT_AFTER_VERSION.sub(b"", line[0]), metadata)


def _copy_member(original: zipfile.ZipFile, member: zipfile.ZipInfo, copy: zipfile.ZipFile, new_name: str) -> None:
    """Copy one file, with its permissions, from one zip to another."""
    entry = zipfile.ZipInfo(new_name)
    entry.external_attr = member.external_attr
    is_huge = member.file_size > _ZIP64_FROM_BYTES
    with original.open(member) as source, copy.open(entry, "w", force_zip64=is_huge) as destination:
        shutil.copyfileobj(source, destination)

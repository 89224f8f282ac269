"""Records which installed packages a trial imports.

The trial's own processes write down the file of each imported module. Afterwards the supervisor, the process that
started the trial, calls `gather` to find the package and the version that each file belongs to.
"""

import os
import sys

from . import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

_FACT = "module "
"""Begins the name under which a module's file is recorded, as in `module numpy`."""
_MOST = 1000
"""The most modules, and the most installed packages, that are looked at."""
_STANDARD = os.path.dirname(os.__file__) + "/"
"""The folder of Python's own library."""
_files: "Dict[str, str]" = {}
"""The file of each module so far, by the name under which it is recorded."""
_AT_START = set(sys.modules)
"""The modules that were there before the scenario began, such as the one that setuptools has every Python load."""


def install() -> None:
    """Begin to record imports, in an environment without torch."""
    # bisect sets this variable only there.
    if os.environ.get("BISECT_PROBE_PACKAGES"):
        sys.meta_path.insert(0, _ImportRecorder())


def repeat() -> None:
    """Write down all the modules known so far. A forked trial has loaded what its parent did."""
    if _files:
        records.write("facts", **_files)


def at_end() -> None:
    """Record the imported packages as the process ends.

    With torch installed, imports are not watched as they happen, since `torch.compile` would trace the watching code.
    So they are read from `sys.modules` here.
    """
    if not _files:
        for name, module in list(sys.modules.items()):
            # Only a real module, at the top level.
            if "." not in name and name not in _AT_START and issubclass(type(module), type(sys)):
                # Not with getattr, which makes a lazy module load.
                file = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(file, str) and "-packages/" in file:
                    _files[_FACT + name] = file
    repeat()


class _ImportRecorder:
    """A finder that finds nothing. It records a package's file before its code runs, which may crash."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        """Record the file of a top-level module that is being imported, unless it is in Python's own library."""
        try:
            # Two frames up is the function behind an `import`, unless the caller is `importlib.util.find_spec`, which
            # only asks whether a package is there.
            importing = sys._getframe(2).f_code.co_name == "_find_and_load_unlocked"
            # A namespace's path is no list, and each of its children may be of another package.
            if importing and not isinstance(path, list) and _FACT + name not in _files:
                spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path)
                if spec.has_location and (not spec.origin.startswith(_STANDARD) or "-packages/" in spec.origin):
                    _files[_FACT + name] = os.path.abspath(spec.origin)
                    records.write("facts", **{_FACT + name: _files[_FACT + name]})
        # An error here must not become the scenario's failure.
        except Exception:
            pass


def gather(process: "Dict[str, Any]", sites: "Dict[str, Dict[str, Tuple[str, str]]]") -> "List[Dict[str, str]]":
    """Take the modules out of a process's records, and name each one's package. `sites` caches `_owners`."""
    imported = []
    for fact in [fact for fact in process if fact.startswith(_FACT)][:_MOST]:
        module = fact[len(_FACT) :]
        file = process.pop(fact)
        # Cut the module's own path off the file's to get the site-packages: 2 parts of `numpy/__init__.py`.
        depth = module.count(".") + 1
        if os.path.basename(file).startswith("__init__."):
            depth += 1
        site = file.rsplit("/", depth)[0]
        if site not in sites:
            sites[site] = _owners(site)
        owners = sites[site]
        path_in_site = file[len(site) + 1 :]
        if path_in_site in owners:
            name, version = owners[path_in_site]
        else:
            name, version = owners.get(module, (module, ""))
        imported.append({"name": name, "version": version, "file": file})
    return imported


def _owners(site: str) -> "Dict[str, Tuple[str, str]]":
    """Map each file in a site-packages to its package's name and version, or each module if no files are listed."""
    import glob
    import re

    from . import folders

    owners = {}
    for folder in sorted(glob.glob(glob.escape(site) + "/*-info"))[:_MOST]:
        # Such as `requests-2.31.0.dist-info`.
        named = re.match(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info$", os.path.basename(folder))
        listed = folders.read(folder + "/RECORD", 1 << 23) or folders.read(folder + "/top_level.txt", 1 << 16)
        if named:
            name, version = named.groups()
            # A line of RECORD is `path,hash,size`, and one of top_level.txt is a module's name.
            for line in (name, *os.fsdecode(listed).splitlines()):
                owners[line.partition(",")[0]] = (name, version)
    return owners

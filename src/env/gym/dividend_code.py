"""Tells whether the code behind an environment has changed."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path


def fingerprint() -> str:
    """A hash of every module that has been imported.

    The user's own files count by their content. Installed packages can be hundreds of megabytes, and only change
    when they are installed again, so they count by their size and time.
    """
    digest = hashlib.sha256(sys.version.encode())
    # Through the dictionary, since some modules import more as soon as they are asked for anything.
    names = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    for path in sorted(Path(name) for name in names if isinstance(name, str)):
        if not path.is_file():
            continue
        if path.is_relative_to(Path(sys.base_prefix, "lib")) or "site-packages" in path.parts:
            status = path.stat()
            digest.update(f"{path} {status.st_size} {status.st_mtime_ns}".encode())
        else:
            digest.update(path.read_bytes())
    return digest.hexdigest()

#!python
"""Starts the braze program that lies in the package, without the seconds that importing torch takes."""

import importlib.util
import os
import sys
from pathlib import Path


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"braze: the package {package} is missing. Install it with pip.")
    return Path(spec.origin).parent


# The two packages may lie in different places.
libraries = (str(folder_of("torch") / "lib"), os.environ.get("LD_LIBRARY_PATH"))
environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))}
os.execve(folder_of("braze") / "braze", ["braze", *sys.argv[1:]], environment)

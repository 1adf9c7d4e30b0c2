"""Pythons that see only some of the installed distributions, made of links so that nothing is downloaded."""

import os
import subprocess
import sys
from importlib.metadata import distribution

from packaging.requirements import Requirement


def link_distributions(directory, *requirements):
    """Put `requirements` and all that they require into `directory`."""
    directory.mkdir()
    pending, seen = [Requirement(text) for text in requirements], set()
    while pending:
        requirement = pending.pop()
        if (key := (requirement.name, *requirement.extras)) in seen:
            continue
        seen.add(key)
        installed = distribution(requirement.name)
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (directory / name).exists():
                (directory / name).symlink_to(installed.locate_file(name))
        for dependency in map(Requirement, installed.requires or ()):
            if not dependency.marker or any(
                dependency.marker.evaluate({"extra": extra}) for extra in requirement.extras or [""]
            ):
                pending.append(dependency)
    return directory


def run_python(*args, cwd, path=None, env=None, stdin=None):
    """With a `path`, Python sees those directories and the standard library alone."""
    isolated = {"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {}
    command = [sys.executable, *["-S"] * bool(path), *map(str, args)]
    environment = os.environ | isolated | (env or {})
    process = subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout

"""What the modules of programs share."""

import hashlib
import random
from pathlib import Path

PROGRAMS = {}


def program(work):
    """Marks a program. One whose name starts with load_ only reads, and must work offline too."""
    PROGRAMS[work.__name__] = work
    return work


def noise(seed, size=2 << 20):
    return random.Random(seed).randbytes(size)


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def digests(folder):
    files = sorted(path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): digest(path) for path in files}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}

"""Builds `_core/` as one extension. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No errno lets llrint be one instruction. No contraction keeps a replay's run times the same on every processor.
# Vectors made of neighbouring counters stall on the single stores that come before them.
# With GCC's usual budget for inlining, rare features use it up, and every request pays for calls of small functions.
# GCC clears a record of a ticket's size with an x86 instruction that is slower than a call of the C library.
# A call of Python's library through a stub costs a cache miss, in a host that does much else between its calls.
UNIX_FLAGS = [
    "-O3",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fno-tree-slp-vectorize",
    "--param=inline-unit-growth=150",
    "-fno-builtin-memset",
    "-fno-plt",
]
FLAGS = [] if sys.platform == "win32" else UNIX_FLAGS
LAST_FLAGS = os.environ.get("FOREBAY_CFLAGS", "").split()  # unlike CFLAGS, these can override the ones above

# Cython's own scan of dependencies misses some cimports, and the directives below.
INPUTS = [Path("setup.py"), Path("src/forebay/api.pxd"), *Path("_core").rglob("*.p[xy][dx]")]
GENERATED = Path("build/_core/_kernel.c")
is_stale = not GENERATED.exists() or any(path.stat().st_mtime > GENERATED.stat().st_mtime for path in INPUTS)

kernel = Extension(
    "forebay._kernel",
    sources=["_core/_kernel.pyx"],
    include_dirs=["src/forebay/include"],
    depends=["src/forebay/include/forebay.h"],
    extra_compile_args=FLAGS + LAST_FLAGS,
    extra_link_args=LAST_FLAGS,
)

extensions = cythonize(
    [kernel],
    include_path=["_core", "src"],
    build_dir="build",
    force=is_stale,
    compiler_directives={
        "language_level": 3,
        "auto_pickle": False,
        "boundscheck": False,
        "cdivision": True,
        "freethreading_compatible": True,
        "initializedcheck": False,
        "wraparound": False,
    },
)

setup(ext_modules=extensions)

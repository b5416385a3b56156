"""Builds `_core/` as one extension. Everything else is in pyproject.toml."""

import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No errno lets llrint be one instruction. No contraction keeps a replay's run times the same on every processor.
FLAGS = [] if sys.platform == "win32" else ["-O3", "-fno-math-errno", "-ffp-contract=off"]

kernel = Extension(
    "forebay._kernel",
    sources=["_core/_kernel.pyx"],
    depends=sorted(path.as_posix() for path in Path("_core").rglob("*.p[xy][dx]")),
    extra_compile_args=FLAGS,
)

setup(
    ext_modules=cythonize(
        [kernel],
        include_path=["_core"],
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "boundscheck": False,
            "cdivision": True,
            "initializedcheck": False,
            "wraparound": False,
        },
    )
)

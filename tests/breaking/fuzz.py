"""Fuzzes a reader with atheris: `python tests/breaking/fuzz.py TARGET -max_total_time=180`.

Other flags are libFuzzer's too. The corpus, and any input that fails, go to build/fuzz/TARGET.
"""

import random
import re
import sys
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])
with atheris.instrument_imports(include=["forebay"]):
    from breaking.targets import TARGETS

PIECE = re.compile(r"[\w.]+|\s+|.", re.DOTALL)
AWKWARD = (
    *("0", "-1", "63", "64", "1025", "2147483648", "9223372036854775807", "9223372036854775808", "9" * 5000),
    *("0.5", "1e-6", "1e-400", "1e12", "1e400", "1e999999999", "inf", "nan", "true", "NULL", "DEFAULT"),
    *("", "/", "\0", "\ufeff", "\u00b2", "\u0663", "\u0130", "\u00df", "0001-01-01", "9999-12-31T23:59", "24:00"),
)


def mutator(examples):
    """Most changes to bytes only spoil the syntax, so this mostly swaps whole words, and adds whole examples."""
    words = sorted({piece for example in examples for piece in PIECE.findall(example)})

    def mutate(data, most, seed):
        dice, pieces = random.Random(seed), PIECE.findall(data.decode(errors="replace"))
        numbers = [at for at, piece in enumerate(pieces) if piece[0].isdigit()]
        if not pieces or dice.random() < 0.25:
            return atheris.Mutate(data, most)
        if numbers and dice.random() < 0.4:
            pieces[dice.choice(numbers)] = dice.choice(AWKWARD)
        elif dice.random() < 0.2:
            pieces += ["\n", dice.choice(examples)]
        else:
            pieces[dice.randrange(len(pieces))] = dice.choice(dice.choice((words, words, pieces, AWKWARD)))
        return "".join(pieces).encode()[:most]

    return mutate


def main(name="", *flags):
    if name not in TARGETS:
        sys.exit(f"{__doc__}The targets are {', '.join(TARGETS)}.")
    check, examples = TARGETS[name].check, TARGETS[name].examples()
    folder = Path(__file__).parents[2] / "build" / "fuzz" / name
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, example in enumerate(examples):
        (corpus / f"example-{number}").write_bytes(example.encode(errors="replace"))
    limits = ["-max_len=8192", "-timeout=20", "-rss_limit_mb=2048"]
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", *limits, *flags]
    atheris.Setup(
        arguments, lambda data: check(data.decode(errors="surrogateescape")), custom_mutator=mutator(examples)
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

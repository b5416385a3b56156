"""What `execute` has to say about a statement that it did not refuse."""

from typing import Self


class Notice(str):
    """A sentence that starts with its line. `skipped` is true if the statement is not about workload management."""

    line: int
    skipped: bool

    def __new__(cls, line: int, text: str, skipped: bool = False) -> Self:
        notice = super().__new__(cls, f"line {line}: {text}")
        notice.line, notice.skipped = line, skipped
        return notice

    def __reduce__(self) -> tuple[type[Self], tuple[int, str, bool]]:
        return type(self), (self.line, self.partition(": ")[2], self.skipped)

"""Errors beyond ``ValueError`` (bad input) and ``LinAlgError`` (not positive definite)."""


class ConvergenceError(RuntimeError):
    """A method could not reach the accuracy that was asked of it."""


class RowError(ValueError):
    """Bad input in particular rows, which a file reader can turn into line numbers.

    `rows` count from zero, and `table` is ``"data"`` or ``"targets"``.
    """

    def __init__(self, reason: str, rows: tuple[int, ...], table: str = "data") -> None:
        super().__init__(reason, rows, table)
        self.reason, self.rows, self.table = reason, rows, table

    def __str__(self) -> str:
        noun = "Row" if len(self.rows) == 1 else "Rows"
        return f"{noun} {' and '.join(map(str, self.rows))} of the {self.table}: {self.reason}"

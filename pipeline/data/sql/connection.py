"""`Connection`, the interface of a database, and the errors that it raises."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Sequence

import pyarrow as pa

from headrace_common.errors import HeadraceError, SettingError

BATCH_ROWS = 65_536
AS_WRITTEN = {b"headrace": b"as written"}
"""Field metadata for a string column that the database does not type as text, such as decimals. The
table reader infers such a column's type from its cells."""

Batches = Generator[pa.RecordBatch, None, None]


class ConnectionLostError(HeadraceError):
    """The database could not be reached, or went away. Trying again may help."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The database cannot be reached: {cause}")


class QueryError(SettingError):
    def __init__(self, problem: str) -> None:
        super().__init__("data.query", problem)


class Connection(ABC):
    """A read-only connection. All its queries see the data as the first one did."""

    dialect: str
    """sqlglot's name for its SQL."""

    @abstractmethod
    def batches(self, query: str) -> Batches:
        """Runs a query and yields its rows. An empty result yields one batch, for its columns.

        Raises:
            QueryError: If the database refuses the query.
            ConnectionLostError: If the failure may pass, so that a retry could help.
        """

    @abstractmethod
    def close(self) -> None: ...


def require_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            advice = "Rename one with AS, or join with USING."
            raise QueryError(f'it gives {count} columns named "{name}". {advice}')


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)

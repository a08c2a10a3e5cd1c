"""The process that queries.py starts: a query in on each line, and its result or its error out."""

import faulthandler
import json
import pickle
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

_LARGEST_RESULT = 10_000_000  # characters, roughly
_MOST_MEMORY = 256_000_000  # bytes
_GRACE = 0.5  # seconds in which a late query can still be stopped without ending the process


class _Reader:
    """SQLite's authoriser. It allows only a SELECT, and notes which columns that reads."""

    def __init__(self) -> None:
        self.is_select = False
        self.read: set[tuple[str, str]] = set()

    def __call__(self, action: int, table: str | None, column: str | None, *_: Any) -> int:
        # The first action is the statement's own. Later ones may be those of json_each or FTS5,
        # which prepare writes that they never run.
        self.is_select = self.is_select or action == sqlite3.SQLITE_SELECT
        if action == sqlite3.SQLITE_READ and table:
            self.read.add((table.casefold(), (column or "").casefold()))
        # Read-only mode alone would still allow ATTACH and VACUUM INTO, which write other files.
        is_allowed = self.is_select and action != sqlite3.SQLITE_ATTACH
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _result(path: Path, query: str, seconds: float) -> tuple[list[Any], int, set[Any]]:
    deadline, size, rows, reader = time.monotonic() + seconds, 0, [], _Reader()
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        connection.execute(f"PRAGMA hard_heap_limit = {_MOST_MEMORY}")
        connection.set_authorizer(reader)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        # This limit also applies to stored cells, none of which is larger than the file.
        longest = min(max(_LARGEST_RESULT, path.stat().st_size), _MOST_MEMORY)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
        cursor = connection.execute(query)
        if cursor.description is None:
            raise sqlite3.ProgrammingError("it is not a query")
        for row in cursor:
            if (size := size + len(repr(row))) > _LARGEST_RESULT:
                raise sqlite3.DataError("the result is too large")
            rows.append(row)
        return rows, len(cursor.description), reader.read


def main() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        path, query, seconds = json.loads(line)
        # SQLite cannot be interrupted inside one call of a function, such as printf or LIKE.
        faulthandler.dump_traceback_later(seconds + _GRACE, exit=True)
        outcome: Any
        try:
            outcome = _result(Path(path), query, seconds)
        except sqlite3.Error as error:
            outcome = error
        except MemoryError:
            outcome = sqlite3.DataError("it needs too much memory")
        except ValueError as error:  # such as a query that is not valid Unicode
            outcome = sqlite3.ProgrammingError(str(error))
        faulthandler.cancel_dump_traceback_later()
        print(pickle.dumps(outcome).hex(), flush=True)


if __name__ == "__main__":
    main()

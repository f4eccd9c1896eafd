"""Storage of a run in one SQLite file, which stays consistent if the process is killed.

Every release must read format 1 (the version is in ``PRAGMA user_version``). Its tables are
``settings(name, value)`` and ``fits(dataset, realization, model, record)``, with JSON in ``value``
and ``record``. The keys in ``settings.name`` are part of the format.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nnci.exceptions import InputError

FORMAT = 1
DATABASE_FILE = "run.sqlite"
SEED_KEY, _DATASET_PREFIX = "the seed", "data set "

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS fits (
    dataset TEXT, realization INTEGER, model TEXT, record TEXT NOT NULL,
    PRIMARY KEY (dataset, realization, model)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def format_model_key(dataset: str, model: str) -> str:
    """Return the key of a model's row in the ``settings`` table."""
    return f"model {model!r} on {dataset!r}"


def format_dataset_key(dataset: str) -> str:
    """Return the key of a data set's row in the ``settings`` table."""
    return f"{_DATASET_PREFIX}{dataset!r}"


def _migrate_setting(name: str, value: Any) -> Any:
    """Drop a built-in loader's private name and version, which releases up to 0.2.0 stored."""
    if name.startswith(_DATASET_PREFIX) and str(value.get("load")).startswith("['nnci._"):
        return {key: item for key, item in value.items() if key != "load"}
    return value


class Store:
    """The settings and the finished fits of one run."""

    def __init__(self, connection: sqlite3.Connection, directory: Path) -> None:
        self._connection = connection
        self._directory = directory

    def read_settings(self) -> dict[str, Any]:
        """Return the stored settings by key, in insertion order."""
        rows = self._connection.execute("SELECT name, value FROM settings ORDER BY rowid")
        return {name: _migrate_setting(name, json.loads(value)) for name, value in rows}

    def read_records(self) -> list[dict[str, Any]]:
        """Return the record of every finished fit."""
        rows = self._connection.execute("SELECT record FROM fits").fetchall()
        return [json.loads(record) for (record,) in rows]

    def register_settings(self, settings: Mapping[str, Any]) -> None:
        """Insert `settings`, or roll back and raise if a key is stored with a different value."""
        with self._connection:
            self._connection.executemany(
                "INSERT OR IGNORE INTO settings VALUES (?, ?)",
                [(name, json.dumps(value)) for name, value in settings.items()],
            )
            stored = self.read_settings()
            for name, value in settings.items():
                if stored[name] != value:
                    raise InputError(
                        f"{self._directory} holds a run with other settings for {name}: "
                        f"{_describe_difference(stored[name], value)}. "
                        "Pass another directory as out (--out), or restore the old settings."
                    )

    def delete_model(self, dataset: str, model: str) -> None:
        """Delete a model's fits and settings on `dataset`. `register_settings` commits this."""
        self._connection.execute("DELETE FROM fits WHERE dataset=? AND model=?", (dataset, model))
        self._connection.execute(
            "DELETE FROM settings WHERE name=?", (format_model_key(dataset, model),)
        )

    def write_record(self, record: Mapping[str, Any]) -> None:
        """Commit one fit's `record`, replacing any earlier record of that fit."""
        key = record["dataset"], record["realization"], record["model"]
        with self._connection:
            self._connection.execute(
                "INSERT OR REPLACE INTO fits VALUES (?, ?, ?, ?)", (*key, json.dumps(record))
            )


def _describe_difference(old: Any, new: Any) -> str:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return f"was {old!r}, is now {new!r}"
    changed = [key for key in old | new if old.get(key, ...) != new.get(key, ...)]
    return "; ".join(f"{key} {_describe_difference(old.get(key), new.get(key))}" for key in changed)


@contextmanager
def open_store(directory: Path, *, create: bool = False) -> Iterator[Store]:
    """Open the run in `directory`. With `create`, initialize it if it does not exist."""
    path = directory / DATABASE_FILE
    if create:
        directory.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise InputError(f"{directory} holds no benchmark run: there is no {DATABASE_FILE} in it.")
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            validate_format(version, path)
            if create and not version:
                connection.executescript(_SCHEMA)
            yield Store(connection, directory)
    except sqlite3.Error as error:
        raise OSError(f"Cannot use the benchmark run in {path}: {error}.") from error


def validate_format(version: int, source: object) -> None:
    """Raise if the format `version` of `source` is newer than this release supports."""
    if version > FORMAT:
        raise InputError(
            f"{source} has results format {version}, and this release reads up to {FORMAT}. "
            "Upgrade nnci."
        )

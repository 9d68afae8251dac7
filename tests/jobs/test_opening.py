"""The queue's database, when it is first opened."""

import sqlite3
from contextlib import closing

import pytest

from estimable_app.jobs import database
from estimable_app.settings import Settings


def test_a_new_file_waits_for_its_other_first_user(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(database.time, "sleep", lambda _: other.rollback())
        opened = database.Database(Settings(data_dir=tmp_path, database_url=None))
    with closing(opened), opened.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_failed_opening_leaves_no_connection(tmp_path, monkeypatch):
    def fail(_):
        raise ConnectionError

    monkeypatch.setattr(database.DBOS, "migrate", fail)
    with pytest.raises(ConnectionError):
        database.Database(Settings(data_dir=tmp_path, database_url=None))
    assert not (tmp_path / "jobs.sqlite-wal").exists()  # the last connection removes it

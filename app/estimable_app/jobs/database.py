"""The queue's database: DBOS's tables, and beside them the few that describe jobs."""

import logging
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer

from estimable_app.errors import Overloaded
from estimable_app.settings import Settings

APPLICATION, QUEUE, WORKFLOW = "estimable", "tasks", "task"
JOB_FORMAT = "jobs-1"
"""DBOS's `application_version`. Were it the release, an upgrade would strand the queued jobs."""

_POLL_SECONDS = 0.1
_WAL_TRIES = 10
_ADVISORY_LOCK = int.from_bytes(b"estimabl")
_log = logging.getLogger(__name__)

_tables = sa.MetaData()
jobs = sa.Table(
    "estimable_jobs",
    _tables,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("analysis", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("progress", sa.Double, nullable=False, default=0),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double, index=True),
    sa.Column("error", sa.JSON(none_as_null=True)),
    sa.Index("estimable_jobs_by_owner", "owner", "id"),
)
tasks = sa.Table(
    "estimable_tasks",
    _tables,
    sa.Column("job", sa.ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("executor", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("share", sa.Double, nullable=False, default=0),
    sa.Column("seconds", sa.Double, nullable=False, default=0),
    sa.Column("is_done", sa.Boolean, nullable=False, default=False),
)
keys = sa.Table(
    "estimable_idempotency_keys",
    _tables,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("resource", sa.Text, nullable=False, index=True),
    sa.Column("created_at", sa.Double, nullable=False),
)
executors = sa.Table(
    "estimable_executors",
    _tables,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("alive_until", sa.Double, nullable=False),
)
identity = sa.Table("estimable_identity", _tables, sa.Column("mark", sa.Text, primary_key=True))


class Database:
    """Creates what is missing. While it cannot be reached, everything is refused as overloaded."""

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.is_sqlite = settings.database_url is None
        if settings.database_url is None:
            url = sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / "jobs.sqlite"))
            clock = "(julianday('now') - 2440587.5) * 86400"
        else:
            url = sa.make_url(settings.database_url).set(drivername="postgresql+psycopg")
            url = url.update_query_dict({"connect_timeout": "5", **url.normalized_query})
            clock = "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"
        self.url = url.render_as_string(hide_password=False)
        self.now = sa.literal_column(clock, sa.Double)
        self._engine = sa.create_engine(url, pool_size=2, max_overflow=6, pool_pre_ping=True)
        sa.event.listen(self._engine, "connect", self._configure)
        self.queue = DBOSClient(
            system_database_engine=self._engine,
            application_name=APPLICATION,
            serializer=DBOSPortableJSONSerializer(),
            retry_connection_errors=False,
            lazy=True,
        )
        try:
            self.mark = self._create()
        except BaseException:
            self.close()
            raise

    def _create(self) -> str:
        """Answers the ending of its jobs' ids, which tells their files from another database's."""
        with self.writing(alone=True) as connection:
            _tables.create_all(connection)
            if (mark := connection.scalar(sa.select(identity.c.mark))) is None:
                connection.execute(identity.insert().values(mark=(mark := secrets.token_hex(4))))
        with reaching():
            DBOS.migrate(self.url)
            # DBOS stores one concurrency for all executors, whatever their machines. So it is 1,
            # and a machine runs an executor for each core.
            self.queue.register_queue(
                QUEUE, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS
            )
        return str(mark)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with reaching(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, alone: bool = False) -> Iterator[sa.Connection]:
        """A transaction. Those that are `alone` take turns, as all do on SQLite."""
        with reaching(), self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif alone:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection

    def close(self) -> None:
        self.queue.destroy()
        self._engine.dispose()

    def _configure(self, connection: Any, _: object) -> None:
        if self.is_sqlite:
            for pragma in "busy_timeout=30000", "synchronous=FULL", "foreign_keys=1":
                connection.execute(f"PRAGMA {pragma}")
            _switch_to_wal(connection)
        else:  # or a machine that vanishes in a transaction keeps its locks
            connection.execute("SET idle_in_transaction_session_timeout = '10s'")
            connection.commit()


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """On a new file it heeds no `busy_timeout`, so two first users could refuse one another."""
    for tries_left in reversed(range(_WAL_TRIES)):
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(_POLL_SECONDS)


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        is_passing = isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError)
        is_damaged = type(error) is sa.exc.DatabaseError  # a faulty statement raises a subclass
        if not (is_passing or is_damaged or getattr(error, "connection_invalidated", False)):
            raise
        _log.error("The job database failed: %s", getattr(error, "orig", error))
        detail = "The job database does not answer. Try again; the service's log has the cause."
        raise Overloaded(detail) from None

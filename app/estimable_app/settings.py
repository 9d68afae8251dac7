"""Settings, read from `ESTIMABLE_*` environment variables."""

import os
import re
from pathlib import Path
from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from estimable.core.errors import Refusal

# A name becomes a folder, and a key travels in a header.
_NAMED_KEY = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.@-]{0,63}):([!-~]+)")
_ORIGIN = re.compile(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]+)?")

_COUNTED = {
    "max_body_bytes": ("bytes", "Store it with POST /v1/datasets, as CSV, JSON Lines or Parquet"),
    "max_upload_bytes": ("bytes", "Send it as Parquet"),
    "max_stored_bytes": ("bytes", "Delete some data sets"),
    "max_rows": ("rows", "Split it"),
    "max_columns": ("columns", "Leave out those that you do not need"),
    "max_levels": ("distinct texts", "Code it as numbers"),
    "max_cells": ("cells", "Delete stray cells far from the table, save it as CSV or Parquet"),
    "max_unpacked_bytes": ("bytes once unpacked", "Leave out the columns that you do not need"),
    "max_unpacked_body_bytes": ("bytes once unpacked", "Store it with POST /v1/datasets"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ESTIMABLE_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    data_dir: Path = Field(default_factory=lambda: Path.home() / ".local/share/estimable")
    s3_url: str | None = Field(None, pattern=r"^s3://[^/]")
    """Such as s3://bucket/prefix. `data_dir` then holds only uploads under way, and a cache."""
    cache_bytes: PositiveInt = 16 * 2**30
    api_keys: str = Field("", repr=False)
    """name:key, separated by commas. A name may have several keys."""
    cors_origins: str = ""
    """The sites whose pages may call the API, separated by commas."""
    log_level: Literal["info", "warning"] = "info"

    database_url: str | None = Field(None, pattern=r"^postgres(ql)?://", repr=False)
    """Of the queue. Default: SQLite in `data_dir`."""
    workers: NonNegativeInt = Field(default_factory=lambda: min(os.cpu_count() or 1, 8))
    """How many tasks this process works on at once."""
    direct_seconds: NonNegativeFloat = 3
    """Longer requests are queued."""
    task_seconds: PositiveFloat = 3
    """Work that splits is divided into tasks of about this length."""
    lease_seconds: PositiveFloat = 15
    """A worker that is silent for longer loses its tasks."""
    max_jobs: PositiveInt = 1_000
    max_jobs_per_key: PositiveInt = 250
    job_seconds: PositiveFloat = 6 * 3600
    job_memory_bytes: PositiveInt | None = None
    """For each task. Default: half of the machine's."""
    job_retention_seconds: PositiveFloat = 7 * 24 * 3600

    max_open_requests: PositiveInt = 1_000
    max_stored_bytes: PositiveInt = 2**40
    max_body_bytes: PositiveInt = 256 * 2**20
    max_upload_bytes: PositiveInt = 16 * 2**30
    max_rows: PositiveInt = 1_000_000_000
    max_columns: PositiveInt = 200_000
    max_levels: PositiveInt = 10_000_000
    max_cells: PositiveInt = 50_000_000
    """For the formats that their libraries can only read whole."""
    max_parser_seconds: PositiveFloat = 900
    """For a spreadsheet, or a file of SPSS, Stata or SAS."""
    max_unpacked_bytes: PositiveInt = 64 * 2**30
    max_unpacked_body_bytes: PositiveInt = 4 * 2**30

    @property
    def owners(self) -> dict[str, str]:
        """The name of each key."""
        return _owners(self.api_keys)

    @property
    def origins(self) -> list[str]:
        return _entries(self.cors_origins)

    @field_validator("cors_origins")
    @classmethod
    def _origins_are_exact(cls, origins: str, info: ValidationInfo) -> str:
        for number, origin in enumerate(_entries(origins), 1):
            if not (_ORIGIN.fullmatch(origin) or (origin == "*" and info.data.get("api_keys"))):
                raise ValueError(
                    f"entry {number} must be an origin such as https://lims.example:8443, in lower "
                    "case and with no path; * needs ESTIMABLE_API_KEYS"
                )
        return origins

    @field_validator("data_dir")
    @classmethod
    def _folder_is_as_meant(cls, folder: Path) -> Path:
        if str(folder).startswith(("~", '"', "'")):  # an environment file passes these on
            raise ValueError("write the full path, without ~ or quotation marks")
        return folder

    @field_validator("api_keys")
    @classmethod
    def _keys_are_named(cls, api_keys: str) -> str:
        _owners(api_keys)
        return api_keys

    def check(self, limit: str, size: int, subject: str = "The file") -> None:
        if size > (most := getattr(self, limit)):
            what, fix = _COUNTED[limit]
            detail = f"{subject} has more than {most:,} {what}. {fix}, or raise"
            raise Refusal("too_large", f"{detail} ESTIMABLE_{limit.upper()}.")


def _entries(listed: str) -> list[str]:
    return [entry.strip() for entry in listed.split(",")] if listed else []


def _owners(api_keys: str) -> dict[str, str]:
    owners: dict[str, str] = {}
    for number, entry in enumerate(_entries(api_keys), 1):
        if not (found := _NAMED_KEY.fullmatch(entry)):
            raise ValueError(
                f"entry {number} must be name:key, with a name of letters, digits and _.@- and a "
                "key of ASCII without spaces"
            )
        if owners.setdefault(found[2], found[1]) != found[1]:
            raise ValueError(f"entry {number} repeats the key of another name")
    if len({name.lower() for name in owners.values()}) < len(set(owners.values())):
        raise ValueError("two names differ only in case, which some file systems ignore")
    return owners

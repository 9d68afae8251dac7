"""Settings, read from `ESTIMABLE_*` environment variables."""

from pathlib import Path

from pydantic import Field, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from estimable.core.errors import Refusal

_COUNTED = {
    "max_body_bytes": ("bytes", "Store it with POST /v1/datasets, as CSV, JSON Lines or Parquet"),
    "max_upload_bytes": ("bytes", "Send it as Parquet"),
    "max_rows": ("rows", "Split it"),
    "max_columns": ("columns", "Leave out those that you do not need"),
    "max_levels": ("distinct texts", "Code it as numbers"),
    "max_cells": ("cells", "Delete stray cells far from the table, save it as CSV or Parquet"),
    "max_unpacked_bytes": ("bytes once unpacked", "Leave out the columns that you do not need"),
    "max_unpacked_body_bytes": ("bytes once unpacked", "Store it with POST /v1/datasets"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ESTIMABLE_", frozen=True)

    data_dir: Path = Field(default_factory=lambda: Path.home() / ".local/share/estimable")
    s3_url: str | None = Field(None, pattern=r"^s3://[^/]")
    """Such as s3://bucket/prefix. `data_dir` then holds only uploads under way, and a cache."""
    cache_bytes: PositiveInt = 16 * 2**30

    max_body_bytes: PositiveInt = 256 * 2**20
    max_upload_bytes: PositiveInt = 16 * 2**30
    max_rows: PositiveInt = 1_000_000_000
    max_columns: PositiveInt = 200_000
    max_levels: PositiveInt = 10_000_000
    max_cells: PositiveInt = 50_000_000
    """For the formats that their libraries can only read whole."""
    max_unpacked_bytes: PositiveInt = 64 * 2**30
    max_unpacked_body_bytes: PositiveInt = 4 * 2**30

    def check(self, limit: str, size: int, subject: str = "The file") -> None:
        if size > (most := getattr(self, limit)):
            what, fix = _COUNTED[limit]
            detail = f"{subject} has more than {most:,} {what}. {fix}, or raise"
            raise Refusal("too_large", f"{detail} ESTIMABLE_{limit.upper()}.")

"""Settings, read from `ESTIMABLE_*` environment variables."""

from pydantic import PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ESTIMABLE_", frozen=True)

    max_body_bytes: PositiveInt = 256 * 2**20

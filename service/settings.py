"""The service's settings. Each is a flag and a DEFERRAL_* variable; the flag wins."""

from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from model_store.errors import DeferralError
from model_store.runtime import Device
from model_store.store import parse_reference


class DatabaseSettings(BaseSettings):
    """What every command needs to find a service's database."""

    model_config = SettingsConfigDict(
        env_prefix="DEFERRAL_",
        cli_kebab_case=True,
        cli_implicit_flags="toggle",
        cli_hide_none_type=True,
        allow_inf_nan=False,
        frozen=True,
    )

    model: str = Field("default", description="NAME for the promoted version, or NAME@VERSION")
    database: str | None = Field(None, description="its URL; sqlite:///deferral-NAME.db unless given")

    @property
    def model_name(self) -> str:
        return parse_reference(self.model)[0]

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///deferral-{self.model_name}.db"

    @classmethod
    def from_command_line(cls, program: str) -> Self:
        try:
            return cls(_cli_parse_args=True, _cli_prog_name=program)
        except ValidationError as error:
            # Values stay out of the message, since some are secrets.
            causes = [f"--{str(each['loc'][0]).replace('_', '-')}: {each['msg']}" for each in error.errors()]
            raise DeferralError("; ".join(causes)) from error


class Settings(DatabaseSettings):
    """Serve a bundle: answer what it can, and defer the rest. Each flag is also a DEFERRAL_* variable."""

    store: Path = Field(Path("models"), description="the folder of bundles")
    expert: str = Field("queue", description="who gets deferrals: queue, none or model:NAME")
    device: Device = Field("auto", description="cuda fails rather than fall back to the CPU")

    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="0 takes any free port")
    workers: int = Field(1, ge=1, description="processes")
    max_batch: int = Field(32, ge=1, description="inputs scored in one run")
    max_waiting: int = Field(1024, ge=1, description="inputs that a worker holds for a model before it replies 503")
    max_body_bytes: int = Field(64 * 2**20, ge=1024, description="a larger request gets 413")

    lease_seconds: float = Field(300, gt=0, le=1e7, description="how long a reviewer holds a case")

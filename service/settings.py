"""The service's settings. Each is a flag and a DEFERRAL_* variable; the flag wins."""

import base64
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import AnyHttpUrl, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from model_store.errors import DeferralError
from model_store.runtime import Device, cuda_driver_present
from model_store.store import parse_reference
from service.hardware import default_workers, usable_cpus

_HEADER = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)
_SHORTEST_SECRET = 24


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
    database: str | None = Field(None, description="sqlite:///FILE or postgresql://…; deferral-NAME.db unless given")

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
    expert: str = Field("queue", description="who gets deferrals: queue, none, model:NAME or a URL")
    device: Device = Field("auto", description="cuda fails rather than fall back to the CPU")

    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="0 takes any free port")
    no_auth: bool = Field(False, description="with no API keys, serve on any address and to any Host")
    workers: int = Field(0, ge=0, description="processes; 0 suits them to the CPUs and the device")
    max_batch: int = Field(32, ge=1, description="the most inputs scored in one run")
    max_waiting: int = Field(1024, ge=1, description="inputs that a worker holds for a model before it replies 503")
    max_wait_seconds: float = Field(5, gt=0, description="it also replies 503 once their wait is this long")
    max_body_bytes: int = Field(64 * 2**20, ge=1024, description="a larger request gets 413")
    receive_seconds: float = Field(60, gt=0, description="a client that takes longer to send a request is cut off")
    stop_delay_seconds: int = Field(0, ge=0, description="after SIGTERM, go on serving for this long, but unready")
    log_decisions: bool = Field(False, description="log a line when a decision is made, and when it changes")

    lease_seconds: float = Field(300, gt=0, le=1e7, description="how long a reviewer holds a case")
    queue_order: Literal["oldest", "gain"] = Field("oldest", description="which case a claim gets first")
    deadline_seconds: float | None = Field(None, gt=0, le=1e9, description="a case this old becomes a fallback")
    max_cases: int | None = Field(None, ge=1, description="with this many open cases, a deferral becomes a fallback")
    show_model_label: bool = Field(False, description="show reviewers the model's guess, which biases their answers")
    keep_inputs_days: float | None = Field(None, ge=0, le=1e5, description="delete an input this long after its case")
    keep_decisions_days: float | None = Field(None, gt=0, le=1e5, description="delete a settled decision after this")

    webhook_url: AnyHttpUrl | None = Field(None, description="is told when a pending decision ends")
    webhook_secret: SecretStr | None = Field(None, description="whsec_ and base64; best given as a variable")

    expert_label_path: str = Field("label", description="where a URL expert's JSON has the label, as results.0.name")
    expert_header: SecretStr | None = Field(None, description="'Name: value' for a URL expert; several, one a line")
    expert_timeout_seconds: float = Field(10, gt=0, le=3600, description="how long a caller waits for a URL expert")
    expert_concurrency: int = Field(32, ge=1, description="calls to a URL expert at once, over all workers")
    expert_pause_seconds: float = Field(10, gt=0, description="how long one that keeps failing is left alone")
    on_expert_failure: Literal["fallback", "queue"] = Field("fallback", description="the model's label, or a person")

    @property
    def worker_count(self) -> int:
        return self.workers or default_workers(usable_cpus(), gpu=self.device != "cpu" and cuda_driver_present())

    @property
    def threads(self) -> int:
        """For each worker."""
        return max(1, usable_cpus() // self.worker_count)

    @property
    def expert_model(self) -> str | None:
        return self.expert.removeprefix("model:") if self.expert.startswith("model:") else None

    @property
    def webhook_key(self) -> bytes:
        text = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        try:
            key = base64.b64decode(text.strip().removeprefix("whsec_"), validate=True)
        except ValueError:
            key = b""
        if len(key) < _SHORTEST_SECRET:
            raise DeferralError(
                f"--webhook-url needs a DEFERRAL_WEBHOOK_SECRET of at least {_SHORTEST_SECRET} bytes in base64;"
                " make one with: echo whsec_$(openssl rand -base64 32)"
            )
        return key

    @property
    def expert_headers(self) -> dict[str, str]:
        text = self.expert_header.get_secret_value() if self.expert_header else ""
        headers = [_HEADER.fullmatch(line) for line in text.splitlines() if line.strip()]
        if not all(headers):
            raise DeferralError("--expert-header must be 'Name: value' in ASCII, with one header a line")
        return {header[1]: header[2] for header in headers if header}

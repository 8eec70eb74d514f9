"""The service's settings. Each is a flag and a DEFERRAL_* variable; the flag wins."""

import argparse
import base64
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from joblib.externals.loky import cpu_count  # joblib's own gives 1 wherever it can't make a semaphore.
from pydantic import AnyHttpUrl, BaseModel, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from model_store.errors import DeferralError
from model_store.flags import Parser, flag, validated
from model_store.remote.token_costs import TokenPrices
from model_store.runtime import Device
from model_store.store import parse_reference
from service.policy.policy import Goal
from service.policy.team import KeepInputs

_Record = TypeVar("_Record", bound=BaseModel)

_MIN_SECRET_BYTES = 24
# Workers share one writers' lock, so past this more cores do better as threads.
_MAX_WORKERS = 8
# Each has its own copy of the model on the card. Two keep it fed while one of them decodes or commits.
_WORKERS_FOR_A_GPU = 2
_MAX_LEARNER_THREADS = 4


def default_workers(cpus: int, *, gpu: bool) -> int:
    if gpu:
        return min(cpus, _WORKERS_FOR_A_GPU)
    return cpus // math.ceil(cpus / _MAX_WORKERS)


class DatabaseSettings(BaseSettings):
    """The settings by which any command finds a service's database."""

    model_config = SettingsConfigDict(
        env_prefix="DEFERRAL_", allow_inf_nan=False, frozen=True, hide_input_in_errors=True
    )

    model: str = Field("default", description="NAME for the promoted version, or NAME@VERSION")
    database: str | None = Field(None, description="sqlite:///FILE or postgresql://…; deferral-NAME.db unless given")

    @property
    def model_name(self) -> str:
        return parse_reference(self.model)[0]

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///deferral-{self.model_name}.db"

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--model", help="the service's model (default: DEFERRAL_MODEL, or default)")
        parser.add_argument(
            "--database", help="the database's URL (default: DEFERRAL_DATABASE, or sqlite:///deferral-NAME.db)"
        )

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> Self:
        return cls(**{name: value for name in ("model", "database") if (value := getattr(flags, name)) is not None})

    @classmethod
    def flags(cls) -> Sequence[str]:
        """Returns the fields that a user may set. Any other keeps its default, whatever the environment says."""
        return [*cls.model_fields]

    @classmethod
    def from_command_line(cls, program: str) -> Self:
        parser = Parser(prog=program, description=cls.__doc__, allow_abbrev=False)
        parser.add_config(cls, only=cls.flags())
        fixed = {name: field.default for name, field in cls.model_fields.items() if name not in cls.flags()}
        return validated(cls, fixed | vars(parser.parse_args()))


class Settings(DatabaseSettings):
    """Serve a bundle: answer what it can, and defer the rest. Each flag is also a DEFERRAL_* variable."""

    store: Path = Field(Path("models"), description="the folder of bundles")
    expert: str = Field("queue", description="who gets deferrals: queue, none, model:NAME or a URL")
    experts: Path | None = Field(None, description="a TOML file that names several experts, in place of --expert")
    shadow: str | None = Field(None, description="NAME[@VERSION]: a candidate that also scores the traffic, to compare")
    goal: str | None = Field(None, description="agreement=SHARE or accuracy=SHARE, with any ,per=day; seeds the policy")
    learn: bool = Field(False, description="keep what the experts were asked, audit, refit, and promote what is better")
    device: Device = Field("auto", description="auto uses CUDA if it can; cuda fails rather than use the CPU")

    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on; 0 takes any free one")
    no_auth: bool = Field(False, description="with no API keys, serve on any address and to any Host")
    workers: int = Field(0, ge=0, description="worker processes; 0 chooses by the CPUs and the device")
    max_batch: int = Field(
        32, ge=1, description="the most inputs scored in one run; if not given, a tiny model takes 256"
    )
    max_waiting: int = Field(1024, ge=1, description="inputs that a worker holds for one expert before it replies 503")
    max_wait_seconds: float = Field(5, gt=0, description="a worker replies 503 once inputs would wait this long")
    max_body_bytes: int = Field(64 * 2**20, ge=1024, description="a larger prediction request gets 413")
    receive_seconds: float = Field(60, gt=0, description="a client that takes longer to send a request is cut off")
    stop_delay_seconds: int = Field(0, ge=0, description="after SIGTERM, go on serving for this long, but unready")
    log_decisions: bool = Field(False, description="log a line when a decision is made, and when it changes")

    lease_seconds: float = Field(300, gt=0, le=1e7, description="how long a reviewer holds a case")
    queue_order: Literal["oldest", "gain"] = Field("oldest", description="which case a claim gets first")
    deadline_seconds: float | None = Field(None, gt=0, le=1e9, description="a case this old becomes a fallback")
    max_cases: int | None = Field(None, ge=1, description="with this many open cases, a team's queue is full")
    show_model_label: bool = Field(False, description="show reviewers the model's guess, which biases their answers")
    keep_inputs: KeepInputs = Field("cases", description="which inputs to store: reviewers', any expert's, or all")
    keep_inputs_days: float | None = Field(
        None, ge=0, le=1e5, description="delete an input this many days after its case ends"
    )
    keep_decisions_days: float | None = Field(
        None, gt=0, le=1e5, description="delete a settled decision after this many days"
    )

    webhook_url: AnyHttpUrl | None = Field(None, description="where to post an event when a pending decision ends")
    webhook_secret: SecretStr | None = Field(
        None, description="signs webhooks: whsec_ and base64, or two such secrets; best given as a variable"
    )

    expert_label_path: str = Field("label", description="where a URL expert's JSON has the label, as results.0.name")
    expert_header: SecretStr | None = Field(None, description="'Name: value' for a URL expert; several, one a line")
    expert_timeout_seconds: float = Field(10, gt=0, le=3600, description="how long one call to the expert may take")
    expert_concurrency: int = Field(32, ge=1, description="calls to the expert at once, over all workers")
    expert_pause_seconds: float = Field(10, gt=0, description="how long to stop calling an expert that keeps failing")
    on_expert_failure: Literal["fallback", "queue"] = Field(
        "fallback", description="when the expert fails: give the model's label, or ask a person"
    )

    @property
    def worker_count(self) -> int:
        return self.workers or default_workers(cpu_count(), gpu=self.device == "cuda")

    @property
    def threads(self) -> int:
        """Returns the threads that each worker gets."""
        return max(1, cpu_count() // self.worker_count)

    @property
    def stated_goal(self) -> Goal | None:
        return _from_pairs(Goal, "--goal", self.goal, "agreement=0.95, or accuracy=0.97,per=day")

    @property
    def kept_inputs(self) -> KeepInputs:
        return "consulted" if self.learn and self.keep_inputs == "cases" else self.keep_inputs

    @property
    def learner_threads(self) -> int:
        return min(_MAX_LEARNER_THREADS, max(1, cpu_count() // 2))

    @property
    def expert_flags(self) -> dict[str, object]:
        """Returns only the experts' flags that were given, since each kind has its own defaults."""
        queues = ("max_cases", "deadline_seconds")
        given = [name for name in self.model_fields_set if name.startswith("expert_") or name in queues]
        return {name.removeprefix("expert_"): getattr(self, name) for name in given}

    @property
    def webhook_keys(self) -> list[bytes]:
        texts = self.webhook_secret.get_secret_value().split() if self.webhook_secret else []
        try:
            keys = [base64.b64decode(text.removeprefix("whsec_"), validate=True) for text in texts]
        except ValueError:
            keys = []
        if min(map(len, keys), default=0) < _MIN_SECRET_BYTES:
            raise DeferralError(
                f"--webhook-url needs a DEFERRAL_WEBHOOK_SECRET of at least {_MIN_SECRET_BYTES} bytes in base64;"
                " put a space between two; make one with: echo whsec_$(openssl rand -base64 32)"
            )
        return keys


class ProxySettings(Settings):
    """Stand between an app and its LLM: learn one prompt's answers, give those it is sure of, and relay the rest."""

    upstream: str = flag("", "the app's base URL today, such as https://api.openai.com/v1", "URL")
    goal: str | None = flag("agreement=0.95", "how often the answers must be the LLM's, as in agreement=0.9,per=day")
    classes: Annotated[tuple[str, ...], NoDecode] = flag(
        (), "for a prompt that asks for a bare word: the words, or a file with one on each line", "CLASS"
    )
    price_per_million: str | None = flag(
        None, "the price of tokens, as input=2.5,cached_input=1.25,output=10", "PRICES"
    )
    model: str = flag("default", "the name of the model that it learns, which no other proxy may share", "NAME")
    upstream_timeout_seconds: float = flag(1800, "how long a whole reply or stream may take", "SECONDS", gt=0, le=3600)
    max_body_bytes: int = flag(64 * 2**20, "a larger request gets 413", "BYTES", ge=1024)
    ledger_timeout_seconds: float = flag(5, "a request is relayed if the ledger takes longer", "SECONDS", gt=0)
    # A burst waits its turn, since the app is used to waiting for an LLM and isn't used to being refused.
    max_waiting: int = 10**9
    max_wait_seconds: float = 3600
    learn: bool = True
    keep_inputs: KeepInputs = "consulted"

    @classmethod
    def flags(cls) -> Sequence[str]:
        return (
            *("upstream", "goal", "classes", "price_per_million", "host", "port", "model", "store", "database"),
            *("device", "workers", "upstream_timeout_seconds", "ledger_timeout_seconds", "max_body_bytes"),
            *("receive_seconds", "stop_delay_seconds", "log_decisions", "keep_inputs_days", "keep_decisions_days"),
        )

    @field_validator("upstream")
    @classmethod
    def _base_url(cls, given: str) -> str:
        try:
            url = AnyHttpUrl(given)
        except ValidationError:
            raise ValueError("give the app's base URL today, such as https://api.openai.com/v1") from None
        if url.username or url.password or url.query or url.fragment:
            raise ValueError("leave out any password and query, since each request brings its own")
        base = str(url).rstrip("/").removesuffix("/chat/completions")
        return f"{base}/v1" if url.path == "/" else base

    @field_validator("classes", mode="before")
    @classmethod
    def _words(cls, given: object) -> object:
        return shlex.split(given) if isinstance(given, str) else given

    @field_validator("model")
    @classmethod
    def _follows_promotions(cls, model: str) -> str:
        if "@" in model:
            raise ValueError("a proxy serves what it learns, so give a name with no version")
        return model

    @model_validator(mode="after")
    def _is_not_its_own_upstream(self) -> Self:
        url = AnyHttpUrl(self.upstream)
        if url.port == self.port and url.host in (self.host, "localhost", "127.0.0.1", "[::1]"):
            raise DeferralError(f"--upstream is on port {self.port}, which is the proxy's own; give another --port")
        return self

    @property
    def token_prices(self) -> TokenPrices | None:
        return _from_pairs(TokenPrices, "--price-per-million", self.price_per_million, "input=2.5,output=10")


def _from_pairs(kind: type[_Record], flag_name: str, given: str | None, example: str) -> _Record | None:
    """Returns the record in a flag's value, which is written as NAME=VALUE,NAME=VALUE."""
    if given is None:
        return None
    pairs = [pair.lower().partition("=") for pair in given.split(",")]
    try:
        return kind.model_validate({name.strip(): value.strip() for name, _, value in pairs}, strict=False)
    except ValidationError as error:
        flaw = error.errors()[0]
        cause = ": ".join([*map(str, flaw["loc"]), flaw["msg"].removeprefix("Value error, ")])
        raise DeferralError(f"{flag_name}: {cause}. Write it as {example}") from None

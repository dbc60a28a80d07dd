"""What a server may be told."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ferrule._errors import InvalidArgumentError
from ferrule._options import SessionOptions


def _limit(default: int, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The command line has an option for each, and its `--help` explains them."""

    api_key: str | None = field(default=None, repr=False)
    threads: int = 0
    matmul_precision: Literal["highest", "high", "medium"] | None = None
    max_batch_size: int = _limit(32, "the most rows of one run, and the most texts that are generated at once")
    max_concurrent_requests: int = _limit(
        128, "the most requests, or texts of them, that a model has accepted at one time"
    )
    max_body_bytes: int = _limit(64 << 20, "the largest request")
    max_output_bytes: int = _limit(256 << 20, "the largest tensors of one answer, where a number in JSON counts as 64")
    max_inputs: int = _limit(2048, "the most texts or rows of one request")
    max_text_length: int = _limit(1 << 20, "the most characters of all the texts of one request")
    max_new_tokens: int = _limit(4096, "the most tokens that are generated for one text")
    memory_limit: int = _limit(4 << 30, "the most bytes of a run's activations")

    def __post_init__(self) -> None:
        if self.api_key == "":
            raise InvalidArgumentError("the API key is empty")
        for name in (each.name for each in fields(self) if each.metadata):
            if not 0 < getattr(self, name) < 2**63:
                raise InvalidArgumentError(f"{name} is {getattr(self, name)}, but must be from 1 to 2**63 - 1")


def session_options(settings: Settings, *, skip_padding: bool = False) -> SessionOptions:
    return SessionOptions(
        intra_op_num_threads=settings.threads,
        matmul_precision=settings.matmul_precision,
        memory_limit=settings.memory_limit,
        skip_padding=skip_padding,
    )

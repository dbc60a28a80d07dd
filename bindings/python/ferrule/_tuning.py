"""Finding how fast a model can go and still be right."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._loading import Path
from ferrule._options import SessionOptions


@dataclass(frozen=True, kw_only=True)
class TunedVariant:
    """The whole model in one arithmetic, or as it was tuned."""

    seconds: float
    """For one of the samples."""
    weight_bytes: int
    error: float
    """The largest on the samples that were held back."""


@dataclass(frozen=True, kw_only=True)
class TuneReport:
    """What `tune` measured and chose. It prints as a table."""

    variants: dict[str, TunedVariant]
    """Under the names "highest", "high", "medium", "int8" and "tuned"."""
    layers: dict[str, str]
    """The arithmetic of each layer, by the name of its first node."""
    _table: str = field(repr=False)

    def __str__(self) -> str:
        return self._table


def _feed_of(sample: Any, network: _native.Network) -> dict[str, Any]:
    if isinstance(sample, Mapping):
        return dict(sample)
    if network.num_inputs != 1:
        raise InvalidArgumentError(f"the model has {network.num_inputs} inputs, so each sample must be a dict of them")
    return {network.input(0).name: sample}


def tune(
    model: Path | bytes | _native.Network,
    samples: Iterable[Any],
    output: Path,
    *,
    max_error: float,
    options: SessionOptions | None = None,
    progress: Callable[[float], object] | None = None,
) -> TuneReport:
    """Writes the model with the fastest arithmetic for each layer that keeps its outputs within `max_error`.

    A sample is a dict of inputs as `run` takes it, or an array if the model has one input. One dict, or one array, may
    also hold them all as a batch. `output` becomes an engine file, or standard QDQ if its name ends in .onnx.
    `progress` is called with the share of the work that is done; if it raises, tuning stops.
    """
    options = options or SessionOptions()
    if isinstance(model, bytes):
        model = _native.Network.from_bytes(model, options._operators())
    elif not isinstance(model, _native.Network):
        path, model = model, _native.Network.from_file(model, options._operators())
        if os.path.exists(output) and os.path.samefile(path, output):
            raise InvalidArgumentError("the tuned model would replace its source; give it another name")
    is_one_batch = isinstance(samples, Mapping) or hasattr(samples, "shape")
    feeds = [_feed_of(sample, model) for sample in ([samples] if is_one_batch else samples)]
    variants, layers, table = _native.tune(model, feeds, output, max_error, options, progress)
    measured = {
        name: TunedVariant(seconds=time, weight_bytes=size, error=error)
        for name, (time, size, error) in variants.items()
    }
    return TuneReport(variants=measured, layers=layers, _table=table)

"""Running a model over a Ray Data set. It needs the extra: pip install 'ferrule[ray]'."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
import ray.data
from numpy.typing import NDArray

from ferrule._errors import InvalidArgumentError
from ferrule._loading import Path
from ferrule._options import SessionOptions
from ferrule._origin import Origin
from ferrule._session import InferenceSession

__all__ = ["Predictor", "predict"]

_Batch = dict[str, NDArray[Any]]


def _assigned_cpus() -> int:
    """0, for all of them, outside a worker."""
    context = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.get_task_id() is None:
        return 0
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))


class Predictor:
    """A callable class for `Dataset.map_batches`: one engine, with a thread for each CPU that its worker was given."""

    def __init__(
        self,
        model: "Path | bytes | ray.ObjectRef[bytes]",
        options: SessionOptions | None = None,
        columns: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        options = (options or SessionOptions())._snapshot()
        options.intra_op_num_threads = options.intra_op_num_threads or _assigned_cpus()
        self.session = InferenceSession(ray.get(model) if isinstance(model, ray.ObjectRef) else model, options)
        self._columns = {spec.name: spec.name for spec in self.session.get_inputs()} | dict(columns or {})
        self._outputs = list(outputs or (spec.name for spec in self.session.get_outputs()))

    def __call__(self, batch: _Batch) -> _Batch:
        """The batch's columns that the model does not read, and a column for each output."""
        if missing := [column for column in self._columns.values() if column not in batch]:
            raise InvalidArgumentError(f"the data has no column {missing[0]!r}; its columns are {list(batch)}")
        feed = {name: batch[column] for name, column in self._columns.items()}
        results = dict(zip(self._outputs, self.session.run(self._outputs, feed), strict=True))
        rows = len(next(iter(batch.values())))
        for name, result in results.items():
            if np.shape(result)[:1] != (rows,):
                raise InvalidArgumentError(
                    f"output {name!r} has the shape {np.shape(result)}, for a batch of {rows} rows"
                )
        return {name: column for name, column in batch.items() if name not in self._columns.values()} | results


def predict(
    dataset: ray.data.Dataset,
    model: Path | bytes,
    *,
    options: SessionOptions | None = None,
    columns: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    batch_size: int = 64,
    cpus_per_worker: int = 1,
    workers: int | None = None,
) -> ray.data.Dataset:
    """The rows of `dataset`, with the model's outputs in the place of its inputs.

    `columns` gives the column for each input that is not named as its column is. The model is read here and sent to
    the workers. Without a number of them, the pool grows with the work. A worker that dies is started again, and its
    batches are redone.
    """
    data = Origin.of(model).self_contained(options or SessionOptions())
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(ray.put(data), options, columns, outputs),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cpus_per_worker,
    )

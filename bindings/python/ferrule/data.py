"""Data sets like MNIST, and batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ferrule._loading import Path
from ferrule._native import eager
from ferrule._tensor import Tensor
from ferrule.nn._module import as_tensor, load_state

__all__ = ["DataLoader", "Images", "read_csv", "read_idx"]


class Images(NamedTuple):
    """A set of images with their labels."""

    pixels: Tensor
    """float32, [count, 1, height, width], from 0 to 1."""
    labels: Tensor
    """int64, [count]."""


def read_idx(images: Path, labels: Path) -> Images:
    """Each file may be gzipped."""
    return Images(*eager.read_idx(images, labels))


def read_csv(path: Path, has_header: bool | None = None) -> Images:
    """A square image on each row, after its label or with a last column named "label". The file may be gzipped."""
    return Images(*eager.read_csv(path, has_header))


class DataLoader:
    """Cuts tensors or arrays into batches along their first axes. Each loop over it is an epoch."""

    def __init__(
        self, tensors: Sequence[Any], batch_size: int = 1, shuffle: bool = False, *, drop_last: bool = False
    ) -> None:
        given = [tensors] if hasattr(tensors, "shape") else tensors
        self._loader = eager.DataLoader([as_tensor(each) for each in given], batch_size, shuffle, drop_last)

    def __len__(self) -> int:
        return int(self._loader.size())

    def __iter__(self) -> Iterator[list[Tensor]]:
        """Starts an epoch. After its state has been loaded, it goes on with the one that was in progress."""
        epoch = self._loader.begin()
        while batch := epoch.batch:
            yield batch
            epoch.advance()

    def state_dict(self) -> dict[str, Tensor]:
        """The order and the position within the epoch, for a checkpoint."""
        return dict(self._loader.state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave."""
        load_state(self.state_dict(), state)

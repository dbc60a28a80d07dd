"""Recurrent layers and attention."""

from typing import ClassVar

from ferrule._functions import zeros
from ferrule._native import eager
from ferrule._tensor import Tensor
from ferrule.nn import init
from ferrule.nn._layers import Linear, uniform_for
from ferrule.nn._module import Module, Parameter


class _Recurrent(Module):
    _GATES: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self._options = num_layers, bias, batch_first, dropout, bidirectional
        self._names = []
        suffixes, rows = ["", "_reverse"][: 1 + bidirectional], self._GATES * hidden_size
        for layer in range(num_layers):
            inputs = len(suffixes) * hidden_size if layer else input_size
            shapes = {"weight_ih": [rows, inputs], "weight_hh": [rows, hidden_size]}
            shapes |= {"bias_ih": [rows], "bias_hh": [rows]} if bias else {}
            for suffix in suffixes:
                for kind, shape in shapes.items():
                    self._names.append(f"{kind}_l{layer}{suffix}")
                    setattr(self, self._names[-1], uniform_for(hidden_size, *shape))

    def _run(self, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        weights = [getattr(self, name) for name in self._names]
        return eager.recurrent(isinstance(self, LSTM), x, state, weights, *self._options, self.training)


class LSTM(_Recurrent):
    """Layers of long short-term memory. Inputs are [steps, batch, features], unless `batch_first` is set."""

    _GATES = 4

    def forward(self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The outputs of all steps, and the last hidden and cell states. Those start as `hx`, or as zeros."""
        outputs, state, cell = self._run(x, list(hx or ()))
        return outputs, (state, cell)


class GRU(_Recurrent):
    """Layers of gated recurrent units. Inputs are [steps, batch, features], unless `batch_first` is set."""

    _GATES = 3

    def forward(self, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs of all steps, and the last hidden state. That starts as `hx`, or as zeros."""
        outputs, state = self._run(x, [] if hx is None else [hx])
        return outputs, state


class MultiheadAttention(Module):
    """Attention with its projections. Inputs are [steps, batch, features], unless `batch_first` is set."""

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, *, batch_first: bool = False
    ) -> None:
        self.num_heads, self.dropout, self.batch_first = num_heads, dropout, batch_first
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        self.in_proj_weight = Parameter(init.xavier_uniform_(zeros(3 * embed_dim, embed_dim)))
        self.in_proj_bias = Parameter(zeros(3 * embed_dim)) if bias else None
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """A mask is added to the scores, or is true where a key is hidden."""
        weights = [self.in_proj_weight, self.in_proj_bias, self.out_proj.weight, self.out_proj.bias]
        masks, settings = (key_padding_mask, attn_mask, is_causal), (self.dropout, self.batch_first, self.training)
        result, attention = eager.attention([query, key, value], weights, self.num_heads, *masks, *settings)
        return result, None if not need_weights else attention.mean(1) if average_attn_weights else attention

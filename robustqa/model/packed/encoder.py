"""The packed `Encoder`. It shares its parameters with the transformers model."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustqa.model.batches import Batch
from robustqa.model.packed.architectures import LayerModules, ModelModules
from robustqa.model.packed.attention import select_attention
from robustqa.model.packed.dropout import Dropout
from robustqa.model.packed.linear import FusedLinear


class PackedEncoder:
    padded = False

    def __init__(
        self,
        modules: ModelModules,
        dtype: torch.dtype,
        linear_class: type[FusedLinear] = FusedLinear,
    ) -> None:
        self._modules = modules
        self._dtype = dtype
        self._linear_class = linear_class
        # A dense gradient would write the full embedding table for each micro-batch.
        self.sparse_embeddings = modules.qa_outputs.weight.is_cpu
        head_size = modules.qa_outputs.in_features // modules.head_count
        self.attention = select_attention(modules.qa_outputs.weight.device, dtype, head_size)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        modules = self._modules
        dropout = Dropout(training=modules.qa_outputs.training)
        attention = self.attention(batch, training=dropout.training)
        hidden = dropout(attention.pad_rows(self._embed(batch)), modules.embeddings.dropout.p)
        for layer, linears in zip(modules.layers, self._fused_linears, strict=True):
            qkv_proj, attention_output, up_proj, down_proj = linears
            qkv = qkv_proj(hidden).unflatten(1, (3, modules.head_count, -1))
            dropout_p = layer.attention_dropout_p if dropout.training else 0.0
            output = attention_output(attention(qkv, dropout_p, dropout))
            hidden = dropout(output, layer.attention_output_dropout_p, residual=hidden)
            hidden = _apply_norm(layer.attention_norm, hidden)
            output = down_proj(up_proj(hidden, gelu=True))
            hidden = dropout(output, layer.mlp_dropout_p, residual=hidden)
            hidden = _apply_norm(layer.mlp_norm, hidden)
        hidden = attention.unpad_rows(hidden)
        # In fp32, since bf16 logits would often tie.
        return hidden, modules.qa_outputs(dropout(hidden, modules.qa_dropout_p).float())

    def invalidate_weight_cache(self) -> None:
        vars(self).pop("_fused_linears", None)

    @cached_property
    def _fused_linears(self) -> list[list[FusedLinear]]:
        return [self._fuse_linears(layer) for layer in self._modules.layers]

    def _fuse_linears(self, layer: LayerModules) -> list[FusedLinear]:
        groups = layer.query_key_value, [layer.attention_output], [layer.up_proj], [layer.down_proj]
        return [self._linear_class(group, self._dtype) for group in groups]

    def _embed(self, batch: Batch) -> Tensor:
        embeddings, position_offset = self._modules.embeddings, self._modules.position_offset
        hidden = functional.embedding(
            batch.input_ids, embeddings.word_embeddings.weight, sparse=self.sparse_embeddings
        )
        hidden = hidden + embeddings.position_embeddings(batch.positions + position_offset)
        if hasattr(embeddings, "token_type_embeddings"):
            hidden = hidden + embeddings.token_type_embeddings(batch.token_type_ids)
        return _apply_norm(embeddings.LayerNorm, hidden).to(self._dtype)


def _apply_norm(norm: nn.LayerNorm, values: Tensor) -> Tensor:
    # Only the CPU kernel accepts bf16 values with fp32 parameters.
    output: Tensor = norm(values if values.is_cpu else values.float())
    return output.to(values.dtype)

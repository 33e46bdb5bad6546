"""Maps the modules of each supported architecture to one common structure."""

from typing import Any

from attrs import frozen
from torch import nn

from robustqa.model.architectures import POSITIONS_AFTER_PADDING

BERT_LIKE = {"bert", "camembert", "electra", "roberta", "xlm-roberta"}


@frozen(kw_only=True)
class LayerModules:
    """One post-norm transformer layer."""

    query_key_value: list[nn.Linear]
    attention_dropout_p: float
    attention_output: nn.Linear
    attention_output_dropout_p: float
    attention_norm: nn.LayerNorm
    up_proj: nn.Linear
    down_proj: nn.Linear
    mlp_dropout_p: float
    mlp_norm: nn.LayerNorm


@frozen(kw_only=True)
class ModelModules:
    embeddings: Any
    position_offset: int
    head_count: int
    layers: list[LayerModules]
    qa_dropout_p: float
    qa_outputs: nn.Linear


def match_architecture(model: Any) -> ModelModules | None:
    """The model's modules, or None if the packed forward pass does not support it."""
    config = model.config
    if config.model_type == "distilbert" and config.activation == "gelu":
        layers = [_map_distilbert_layer(layer) for layer in model.base_model.transformer.layer]
    elif config.model_type in BERT_LIKE and _is_standard_bert(config):
        layers = [_map_bert_layer(layer) for layer in model.base_model.encoder.layer]
    else:
        return None
    has_offset = config.model_type in POSITIONS_AFTER_PADDING
    return ModelModules(
        embeddings=model.base_model.embeddings,
        position_offset=config.pad_token_id + 1 if has_offset else 0,
        head_count=config.num_attention_heads,
        layers=layers,
        qa_dropout_p=model.dropout.p if config.model_type == "distilbert" else 0.0,
        qa_outputs=model.qa_outputs,
    )


def _is_standard_bert(config: Any) -> bool:
    return bool(
        config.hidden_act == "gelu"
        and not getattr(config, "is_decoder", False)
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and getattr(config, "embedding_size", config.hidden_size) == config.hidden_size
    )


def _map_distilbert_layer(layer: Any) -> LayerModules:
    attention = layer.attention
    return LayerModules(
        query_key_value=[attention.q_lin, attention.k_lin, attention.v_lin],
        attention_dropout_p=attention.dropout.p,
        attention_output=attention.out_lin,
        attention_output_dropout_p=0.0,
        attention_norm=layer.sa_layer_norm,
        up_proj=layer.ffn.lin1,
        down_proj=layer.ffn.lin2,
        mlp_dropout_p=layer.ffn.dropout.p,
        mlp_norm=layer.output_layer_norm,
    )


def _map_bert_layer(layer: Any) -> LayerModules:
    attention, attention_output = layer.attention.self, layer.attention.output
    return LayerModules(
        query_key_value=[attention.query, attention.key, attention.value],
        attention_dropout_p=attention.dropout.p,
        attention_output=attention_output.dense,
        attention_output_dropout_p=attention_output.dropout.p,
        attention_norm=attention_output.LayerNorm,
        up_proj=layer.intermediate.dense,
        down_proj=layer.output.dense,
        mlp_dropout_p=layer.output.dropout.p,
        mlp_norm=layer.output.LayerNorm,
    )

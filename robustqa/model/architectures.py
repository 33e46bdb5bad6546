"""How architectures' inputs differ from BERT's, by `model_type`. Does not import torch.

tests/model/test_architectures.py compares each with transformers' tokenizer and forward pass.
"""

POSITIONS_AFTER_PADDING = {
    "camembert",
    "data2vec-text",
    "ibert",
    "layoutlmv3",
    "lilt",
    "longformer",
    "luke",
    "markuplm",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
}
"""Position ids start at `pad_token_id + 1`."""

UNDECLARED_TOKEN_TYPES = {
    "albert",
    "big_bird",
    "funnel",
    "nystromformer",
    "rembert",
    "splinter",
    "xlnet",
}
"""Pretrained with token types, which their tokenizers omit from `model_input_names`."""

CLASSIFICATION_TOKEN_LAST = {"xlnet"}

PADDING_SENSITIVE = {"convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso"}
"""Padding changes the logits despite the attention mask, so each micro-batch has one window."""

QUESTION_SUFFIX_LENGTHS = {"splinter": 2}
"""How many of the template's tokens belong to the question: Splinter appends "[QUESTION] ."."""

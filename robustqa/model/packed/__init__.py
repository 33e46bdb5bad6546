"""The packed forward pass: BERT-family encoders over concatenated windows, with no padding."""

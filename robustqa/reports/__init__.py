"""The HTML report: its figures, embeddings and error analysis."""

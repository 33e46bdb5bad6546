"""Default arguments of `adapt`, in a module that the CLI can import cheaply."""

DEFAULT_MODEL = "deepset/roberta-base-squad2"
DEFAULT_MINUTES = 20.0
DEFAULT_SEED = 42

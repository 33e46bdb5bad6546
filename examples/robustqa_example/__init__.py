"""Example plugins for robustqa. Each module is one plugin, and also works with --plugin."""

"""The throughput benchmark that `speed.py` runs: its cases, implementations and runner."""

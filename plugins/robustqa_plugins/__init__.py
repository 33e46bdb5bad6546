"""The built-in plugins. They load through entry points, like third-party plugins."""

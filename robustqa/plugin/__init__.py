"""The plugin interfaces, and plugin discovery and loading."""

"""Syncs runs from the store to MLflow. Failed updates are queued and retried."""

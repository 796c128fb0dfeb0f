"""Presents readings and conclusions as text, files, notifications and metrics."""

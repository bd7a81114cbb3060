"""Clips from videos, beside PyAV."""

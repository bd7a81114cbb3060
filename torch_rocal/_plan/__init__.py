"""Folds the steps that transforms ask for into passes over the pixels, and runs those."""

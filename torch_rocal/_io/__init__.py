"""Files and objects: finding, fetching and caching them. Nothing here imports torch."""

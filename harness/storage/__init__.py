"""Everything on disk or on a server: the configuration, the MLflow record and the cache."""

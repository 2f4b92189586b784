"""The config file: schema, cache, and learning a profile."""

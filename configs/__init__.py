"""The YAML files that Hydra composes, shipped inside the package."""

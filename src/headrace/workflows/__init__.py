"""Workflow files: steps saved under a name, with inputs."""

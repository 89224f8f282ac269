"""Lock files and `environment.yml`: one module for each tool's format."""

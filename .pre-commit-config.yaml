# The hooks use the tools in .venv, so they agree with `make lint`. Install them with `.venv/bin/pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^bisect/
        pass_filenames: false
      - id: lint-imports
        name: imports point down
        entry: .venv/bin/lint-imports
        language: system
        files: ^bisect/
        pass_filenames: false

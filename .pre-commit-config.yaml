# The hooks use the tools of the active environment, so they agree with tools/check.sh.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: lint-imports
        name: import rules
        entry: lint-imports
        language: system
        files: ^ams_mm/
        pass_filenames: false

# The hooks run the tools that `make lint` installs, so the two can't disagree on a version.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi]
      - id: cython-lint
        name: cython-lint
        # It runs pycodestyle from PATH.
        entry: sh -c 'PATH="$PWD/.venv/bin:$PATH" cython-lint "$@"' cython-lint
        language: unsupported
        types: [cython]

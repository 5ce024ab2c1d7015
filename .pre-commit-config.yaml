# In an environment with the package: `pip install pre-commit -r .ci/tools.txt && pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy, the order of the families, and clang-format
        entry: .ci/lint
        language: system
        types_or: [python, pyi, c++, c, cuda, toml]
        pass_filenames: false

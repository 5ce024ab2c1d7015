site_name: jax_roipool
site_description: Detection operators for JAX
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - index.md
  - Learn: [tutorial.md, recipes.md, evaluation.md, examples.md, porting.md]
  - Look up: [api.md, conventions.md, rotated.md, transformations.md, glossary.md]
  - Installing and speed: [building.md, benchmarks.md, gpu.md]
  - Changing it: [walkthrough.md, contributing.md]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true, dedent_subsections: true }
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

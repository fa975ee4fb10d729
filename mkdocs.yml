site_name: marfield
site_description: Estimate a field from gappy, noisy data, with error bars.
exclude_docs: "*.py"
strict: true
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Using it:
      - fill.md
      - krige.md
      - space-time.md
      - uncertainty.md
      - validation.md
      - models.md
      - ecosystem.md
      - fusion.md
      - large-data.md
      - graphs.md
      - learning.md
      - realization.md
      - tree-models.md
      - gallery.md
  - Reference:
      - how-it-works.md
      - accuracy.md
      - conventions.md
      - formats.md
      - performance.md
      - methods.md
      - api.md
      - maintaining.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            show_root_heading: true
            show_source: false

site_name: kgrec-dpao
theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false
  navigation_depth: 3
extra_css: [manual.css]
markdown_extensions: [def_list]
hooks: [docs/reference.py]
exclude_docs: /*.py
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            heading_level: 3
            members_order: source
            extensions: [docs/docstrings.py]
            docstring_options:
              warnings: false
not_in_nav: /index.md
nav:
  - Tutorials:
      - install.md
      - tutorial-shop.md
      - tutorial-research.md
  - How-to guides:
      - data.md
      - shops.md
      - events.md
      - text.md
      - training.md
      - comparing.md
      - recommending.md
      - serving.md
      - production.md
      - forgetting.md
      - experiments.md
      - scaling.md
      - research.md
      - backbones.md
      - troubleshooting.md
  - Explanations:
      - models.md
      - dpao.md
      - verdicts.md
      - benchmarks.md
      - architecture.md
  - Reference:
      - commands.md
      - settings.md
      - model-list.md
      - api.md
      - http.md
      - tables.md
      - specs.md
      - stored.md
      - glossary.md

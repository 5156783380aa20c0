site_name: kgrec-dpao
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/settings_hook.py]
exclude_docs: |
  docstrings.py
  settings_hook.py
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
            heading_level: 3
            members_order: source
            extensions: [docs/docstrings.py]
            docstring_options:
              warnings: false
nav:
  - Home: index.md
  - Quick start: quickstart.md
  - Your own data: data.md
  - A shop's exports: shops.md
  - Table specs: specs.md
  - Events, splits and time: events.md
  - Text and vectors: text.md
  - Building graphs in Python: builders.md
  - Training and evaluation: training.md
  - Models: models.md
  - DPAO: dpao.md
  - Comparing: comparing.md
  - Research from Python: research.md
  - Writing a backbone: backbones.md
  - Lists and explanations: recommending.md
  - Serving: serving.md
  - Running in production: production.md
  - Experiments: experiments.md
  - Scaling: scaling.md
  - Benchmarks: benchmarks.md
  - Settings: settings.md
  - API reference: api.md
  - Architecture and contributing: architecture.md

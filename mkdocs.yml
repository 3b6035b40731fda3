site_name: ppmh
site_description: Bayesian inference by compiled Metropolis-Hastings
strict: true
theme: readthedocs
markdown_extensions: [tables, toc, pymdownx.superfences]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

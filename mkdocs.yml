site_name: ppmh
site_description: Bayesian inference by compiled Metropolis-Hastings
strict: true
theme: readthedocs
markdown_extensions: [tables, toc, pymdownx.superfences]
validation:
  anchors: warn
  nav:
    not_found: info
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Learn:
      - getting-started.md
      - how-mh-works.md
      - finite-chains.md
  - Model:
      - models.md
      - distributions.md
      - dynamics.md
      - black-boxes.md
      - prediction.md
  - Sample:
      - sampling.md
      - diagnostics.md
      - plots.md
      - long-runs.md
      - modes.md
      - tempering.md
      - evidence.md
      - discrete.md
  - Propose:
      - default-proposal.md
      - proposals.md
      - checking-proposals.md
  - PyMC:
      - from-pymc.md
      - pymc-plugin.md
  - Reference:
      - performance.md
      - exactness.md
      - api.md
      - architecture.md

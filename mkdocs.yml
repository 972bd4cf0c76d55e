site_name: riskcert
site_description: Train a classifier and certify how often it can be wrong on new data.
use_directory_urls: false  # so that the site also opens from disk
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

theme:
  name: material
  font: false  # the default fonts are remote
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks.py:RuntimeDocstrings]
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - From a spreadsheet to a review board: tutorials/tutorial.md
      - For researchers: tutorials/research.md
  - Guides:
      - Choosing a method: guides/choosing.md
      - Planning a study: guides/planning.md
      - Trying models: guides/developing.md
      - Missed cases, groups and calibration: guides/risk.md
      - Outcomes in time, and the score in use: guides/follow-up.md
      - Data: guides/data.md
      - Images: guides/images.md
      - Reports: guides/reports.md
      - Deploying a model: guides/deploying.md
      - Outside models: guides/outside-models.md
      - Monitoring: guides/monitoring.md
      - Private models: guides/privacy.md
      - Your own training loop: guides/own-loops.md
      - From Opacus: guides/from-opacus.md
      - PATE: guides/pate.md
      - Searches and ledgers: guides/searches.md
      - Federation: guides/federation.md
      - Audits: guides/audits.md
      - Gibbs posteriors: guides/gibbs.md
      - Speed and scale: guides/scale.md
  - Reference:
      - Certificates: reference/certificates.md
      - Reading files: reference/files.md
      - Checks of the data: reference/checks.md
      - Rules for loops: reference/loops.md
      - Commands: reference/commands.md
      - Python: reference/python.md
      - API of riskcert: reference/api.md
      - API of riskcert.theory: reference/api-theory.md
      - Formats: reference/formats.md
      - Results: reference/results.md
  - Theory:
      - Mathematics: theory/mathematics.md
      - Soundness: theory/soundness.md
      - The paper's experiments: theory/paper.md
  - Glossary: glossary.md
  - Architecture: architecture.md

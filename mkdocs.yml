site_name: bayestransport
site_description: Carry a trial's effect to your own population.

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - models.md
      - missing-data.md
      - evidence.md
      - unanchored.md
      - outcomes.md
      - survival.md
      - non-adherence.md
      - diagrams.md
      - targets.md
      - summaries.md
      - support.md
      - assumptions.md
      - sensitivity.md
      - decisions.md
      - individuals.md
      - prediction.md
      - reports.md
      - pymc.md
      - own-models.md
  - Method:
      - method.md
      - validation.md
      - limits.md
      - speed.md
  - Reference:
      - api.md
      - command-line.md
      - analysis-file.md
      - files.md
      - stored-files.md
      - migrating.md
      - architecture.md

# The site opens from a folder, and asks nothing of any other host.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

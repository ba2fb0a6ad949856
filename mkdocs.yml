site_name: bayestransport
site_description: Carry a trial's effect to your own population.

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Glossary: glossary.md
  - Model the evidence:
      - models.md
      - diagrams.md
      - outcomes.md
      - survival.md
      - missing-data.md
      - repeated-measures.md
      - non-adherence.md
      - evidence.md
      - unanchored.md
  - Describe the target:
      - targets.md
      - summaries.md
      - support.md
      - assumptions.md
  - Decide and report:
      - sensitivity.md
      - decisions.md
      - individuals.md
      - prediction.md
      - reports.md
  - Review the method:
      - method.md
      - method-model.md
      - method-likelihoods.md
      - method-computation.md
      - validation.md
      - limits.md
      - speed.md
      - references.md
  - Look up:
      - api.md
      - command-line.md
      - analysis-file.md
      - files.md
      - stored-files.md
      - migrating.md
  - Extend it:
      - pymc.md
      - own-models.md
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

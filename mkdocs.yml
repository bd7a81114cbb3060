site_name: torch_rocal
site_dir: build/site
use_directory_urls: false  # The site then also works when it is opened as files.
strict: true
hooks: [scripts/site_hooks.py]

# The hooks give the site the repository's layout, so these paths start at its root.
nav:
  - Guide:
      - Start: README.md
      - docs/migrating.md
      - docs/recording.md
      - docs/loader.md
      - docs/readers.md
      - docs/stores.md
      - docs/transforms.md
      - docs/detection.md
      - docs/video.md
      - docs/audio.md
      - docs/exactness.md
      - docs/compat.md
      - docs/tools.md
  - Reference:
      - Overview: docs/reference/README.md
      - docs/reference/loader.md
      - docs/reference/decoding.md
      - docs/reference/readers.md
      - docs/reference/transforms.md
      - docs/reference/functional.md
      - docs/reference/detection.md
      - docs/reference/audio.md
      - docs/reference/compat.md
      - docs/reference/compat-fn.md
      - docs/reference/translation.md
      - docs/reference/recording.md
      - docs/reference/images.md
      - docs/reference/files.md
      - docs/reference/video.md
      - docs/reference/rocal.md
      - docs/reference/commands.md
      - docs/reference/environment.md
      - docs/reference/compilers.md
  - Speed:
      - docs/performance.md
      - benchmarks/README.md
  - More:
      - docs/examples.md
      - docs/building.md
      - docs/architecture.md
      - CHANGELOG.md

validation:
  links: {absolute_links: warn, anchors: warn, unrecognized_links: warn}

theme:
  name: readthedocs
  highlightjs: false  # It would come from another host. Pygments colours the code instead.
  navigation_depth: 3
extra_css: [docs/site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            # An entry may name several arguments, as `mean, std:` does. The tests compare the names with the signature.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false}
            extensions: [scripts/site_signatures.py]
            filters: ["!^_"]
            line_length: 100
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

site_name: libloss
site_description: Fast, accurate loss functions and their derivatives on the CPU
site_dir: build-site
use_directory_urls: false # so that the pages also open as files

nav:
  - Home: index.md # the README
  - Manual:
      - losses.md
      - images.md
      - python.md
      - pytorch.md
      - jax.md
      - language-models.md
      - fit.md
      - linear.md
      - boosting.md
      - c-api.md
      - building.md
  - Reference: # hooks/reference.py adds a page for each name
      - reference/index.md
  - Measurements:
      - accuracy.md
      - performance.md
      - performance-fits.md
      - performance-cells.md
  - Development:
      - architecture.md
      - contributing.md
      - Changelog: repository/CHANGELOG.md

hooks:
  - docs/hooks/reference.py
  - docs/hooks/repository.py
exclude_docs: /hooks/
not_in_nav: /repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # or the pages would fetch one
  features:
    - navigation.indexes
    - navigation.prune
    - navigation.tabs
    - search.highlight

extra_css:
  - site.css

plugins:
  - search:
      separator: '[\s\-.,:;=()\[\]"]+' # so that "huber" finds libloss.huber

markdown_extensions:
  - def_list
  - pymdownx.highlight:
      use_pygments: true
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as on a forge

"""MkDocs hooks that give the site the layout of the repository, so that a relative link works in both."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parent.parent
PAGES_OUTSIDE_DOCS = ("README.md", "CHANGELOG.md", "benchmarks/README.md")


class Script(File):
    """A Python file that a page links to, shown as a page with its source."""

    def __init__(self, path: str, config: MkDocsConfig) -> None:
        super().__init__(path, None, config.site_dir, False, dest_uri=f"{path}.html")
        self.inclusion = InclusionLevel.NOT_IN_NAV
        self.content_string = f"# {path}\n\n```python\n{(ROOT / path).read_text()}```\n"

    def is_documentation_page(self) -> bool:
        return True


def linked_scripts(page: File) -> list[str]:
    links = re.findall(r"\]\(([\w./-]+\.py)\)", page.content_string)
    return [os.path.normpath(Path(page.src_uri).parent / link) for link in links]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    in_docs = [file for file in files if file.src_dir == config.docs_dir]
    paths = [*PAGES_OUTSIDE_DOCS, *(f"docs/{file.src_uri}" for file in in_docs)]
    pages = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    linked = {path for page in pages if page.is_documentation_page() for path in linked_scripts(page)}
    scripts = [Script(path, config) for path in sorted(linked) if (ROOT / path).is_file()]
    return Files([*pages, *scripts, *(file for file in files if file not in in_docs)])

"""Finds the kernel templates.

Mako takes longer to compile one than to render it, so the compiled form is kept on disk.
"""

from __future__ import annotations

import marshal
import posixpath
import sys
import types
from pathlib import Path

import mako
from mako.lookup import TemplateLookup
from mako.template import ModuleTemplate, Template

from primlib.runtime.diskcache import DiskCache

FOLDER = Path(__file__).parents[1]  # a template is named by its path under primlib/cl
FORMAT = "templates-v1"  # an entry is the marshalled text and code of a template's Python
LIMIT = 64 * 2**20  # bytes on disk
# Plug-ins include these templates by name, so the names do not follow the files.
PUBLIC_NAMES = {"include/walk.cl.mako": "cores/threads/walk.cl.mako"}


class CachingLookup(TemplateLookup):
    """The templates under `folder`. Each one can use `Bound`, `lanes`, `unravel` and `var` without importing them."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            strict_undefined=True,
            filesystem_checks=False,
            imports=["from primlib.cl.index import Bound, lanes, unravel, var"],
        )
        self._folder = folder
        self._disk = DiskCache(FORMAT, LIMIT)

    def get_template(self, uri: str) -> Template:
        uri = posixpath.normpath(uri).lstrip("/")
        if uri not in self._collection:
            self.put_template(uri, self._read(uri))
        return super().get_template(uri)

    def _read(self, uri: str) -> Template:
        text = (self._folder / PUBLIC_NAMES.get(uri, uri)).read_text(encoding="utf-8")
        python, code = marshal.loads(self._compiled(uri, text))
        module = types.ModuleType(uri)
        exec(code, vars(module))
        return ModuleTemplate(module, module_source=python, template_source=text, lookup=self)

    def _compiled(self, uri: str, text: str) -> bytes:
        """The Python that Mako makes of a template, as text and as code, from the disk if it is there."""
        key = repr((sys.version, mako.__version__, self.template_args, uri, text))
        compiled = self._disk.load(key)
        if compiled is None:
            python = Template(text, uri=uri, **self.template_args).code
            compiled = marshal.dumps((python, compile(python, uri, "exec")))
            self._disk.store(key, compiled)
        return compiled


TEMPLATES = CachingLookup(FOLDER)

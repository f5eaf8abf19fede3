"""Takes an XML reply apart into its records and the signs beside them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from headrace.connectors.files.records import Records
from headrace.connectors.files.source import Bytes
from headrace.connectors.files.xml import Xml
from headrace.connectors.files.xml_tree import Element, growing, local
from headrace.connectors.http.cutting import Cutter
from headrace.connectors.http.signs import Signs

_ERRORS = ("error", "errors", "errorresponse", "fault")
_ONE_RECORD_BYTES = 1 << 20


class XmlCutter(Cutter):
    _path: str | None = None
    _root: str | None = None

    def cut(self, data: Bytes, options: Any, signs: Signs) -> Iterator[list[bytes]]:
        aside, path = self._aside(), self._path or options.records
        path = path or _beside_signs(data, options.encoding)
        try:
            source = Xml().untyped(data, replace(options, records=path), aside)
        finally:  # the signs tell an empty page from an error
            path = aside.state.details.get("records", path or "")
            root = _note_signs(data, options.encoding, path.rpartition("/")[2], signs)
        if self._root not in (None, root):
            signs.error = signs.error or f"<{root}> stands where the first reply had <{self._root}>"
        signs.is_one_record = path == root
        for records, _ in source.chunks(None):
            yield records
            # An empty reply would not show what its records are called.
            if not self.reader:
                self._path, self._root, self.reader = path, root, Records(options, options.style())
                self._context.state.details["records"] = path


def _beside_signs(data: Bytes, encoding: str | None) -> str | None:
    """The records' path in a page of one or none, where no repeated element shows it."""
    if data.size > _ONE_RECORD_BYTES:
        return None
    *_, (element, _, _) = growing(data, encoding)
    signs, children = Signs(), list(element.iterchildren("*"))
    for child in (child for child in children if not len(child)):
        signs.note(f"/{local(child.tag)}", child.text)
    others = [child for child in children if f"/{local(child.tag)}" not in signs.facts]
    if not signs.facts or len(others) > 1 or (others and not len(others[0])):
        return None
    if not others:
        return "record" if signs.total == 0 else None
    path = [element, others[0]]
    while len(path[-1]) == 1 and len(path[-1][0]):
        path.append(path[-1][0])
    is_list = len(path[-1]) > 1 and len({child.tag for child in path[-1]}) == 1
    return None if is_list else "/".join(local(step.tag) for step in path)


def _note_signs(data: Bytes, encoding: str | None, record: str, signs: Signs) -> str:
    """Note what stands outside the elements named `record`, and return the root's name."""
    for root, *_ in growing(data, encoding):
        for element in [one for one in root.iterdescendants("*") if local(one.tag) == record]:
            if element.getnext() is not None:  # then it is whole
                element.getparent().remove(element)
    _note(root, "", record, signs)
    return local(root.tag)


def _note(element: Element, place: str, record: str, signs: Signs) -> None:
    name = local(element.tag).lower()
    if name in _ERRORS and place.count("/") <= (2 if name == "fault" else 1):
        said = " ".join(element.itertext()).strip()
        signs.error = signs.error if said in ("", "0", "false") else said
    if element.get("rel") and element.get("href"):
        signs.note(f"{place}/{element.get('rel')}", element.get("href"))
    texts = {f"{place}/@{local(key)}": value for key, value in element.items()}
    if not len(element):
        texts[place] = (element.text or "").strip()
    for where, text in texts.items():
        signs.note(where, {"true": True, "false": False}.get(text, text))
    for child in element.iterchildren("*"):
        if local(child.tag) != record:
            _note(child, f"{place}/{local(child.tag)}", record, signs)

"""Adds up the evidence of a source's blocks, and tells the user what was decided from it."""

from collections.abc import Sequence

from headrace.flow.context import Context
from headrace.table import types
from headrace.table.cells import Block
from headrace.table.evidence import Evidence

_MOST_POSITIONS = 10
_MOST_SOURCES = 20


class Findings:
    """A block may be added twice, as it is when a source is read again with final types."""

    def __init__(self, source: str) -> None:
        self.evidence: dict[str, Evidence] = {}
        self._source = source
        self._doubts: dict[tuple[str, bool], str] = {}
        self._remarks: dict[str, None] = {}
        self._blank: dict[str, dict[int, tuple[int, Sequence[int]]]] = {}

    def add(self, block: Block) -> list[str]:
        """Returns the columns that it tells something new about."""
        self._remarks.update(dict.fromkeys(block.remarks))
        for origin, blank in block.blank:
            summary = len(blank), list(blank[:_MOST_POSITIONS])
            self._blank.setdefault(origin.label, {})[origin.first] = summary
        changed = []
        for name, cells in block.columns.items():
            before = self.evidence.get(name)
            if cells.evidence == before:
                continue
            after = cells.evidence if before is None else before | cells.evidence
            if after == before:
                continue
            self.evidence[name] = after
            changed.append(name)
            before, slot = before or Evidence(), (name, after.is_ambiguous)
            is_news = _is_untyped(after) and (before.is_ambiguous or not _is_untyped(before))
            if cells.doubt and is_news and slot not in self._doubts:
                doubt = cells.doubt(before, after)
                if doubt:
                    stays = f"column {name!r} stays {after.type}"
                    self._doubts[slot] = f"{block.origin.place(doubt.row)}: {stays}: {doubt.reason}"
        return changed

    def report(self, context: Context) -> None:
        for remark in self._remarks:
            context.notice(remark)
        for label, blocks in list(self._blank.items())[:_MOST_SOURCES]:
            count = sum(count for count, _ in blocks.values())
            first = [str(n) for _, positions in blocks.values() for n in positions]
            more = f" and {count - _MOST_POSITIONS:,} more" * (count > _MOST_POSITIONS)
            listed = f"{label}{'s' * (count > 1)} {', '.join(first[:_MOST_POSITIONS])}{more}"
            context.notice(f"{listed}: blank, and skipped")
        if len(self._blank) > _MOST_SOURCES:
            others = len(self._blank) - _MOST_SOURCES
            context.notice(f"{self._source}: blank rows were skipped in {others:,} more files")
        notations = {}
        for name, found in self.evidence.items():
            if _is_untyped(found) and (doubt := self._doubts.get((name, found.is_ambiguous))):
                context.notice(doubt)
            elif found.notation:
                is_sole = len(found.notations) == 1 or found.contested
                notations[name] = str(found.notation) if is_sole else found.notation.kind
                context.notice(f"{self._source}: column {name!r} is read as {notations[name]}")
        if notations:
            context.state.details["notations"] = notations


def _is_untyped(found: Evidence) -> bool:
    return not found.declared and not found.is_empty and found.type in (types.TEXT, types.JSON)

"""Adds up the evidence of a source's blocks, and tells the user what was decided from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from headrace.flow.context import Context
from headrace.table import types
from headrace.table.cells import Block
from headrace.table.evidence import Evidence

_MOST_POSITIONS = 10
_MOST_SOURCES = 20


@dataclass
class Findings:
    """A block may be added twice, as it is when a source is read again with final types."""

    source: str
    evidence: dict[str, Evidence] = field(default_factory=dict)
    _doubts: dict[tuple[str, bool], str] = field(default_factory=dict)
    _remarks: dict[str, None] = field(default_factory=dict)
    _blank: dict[str, dict[int, tuple[int, Sequence[int]]]] = field(default_factory=dict)

    def following(self) -> Findings:
        """For the blocks of one partition, to be merged afterwards."""
        return Findings(self.source, dict(self.evidence))

    def merge(self, later: Findings, names: Mapping[str, str]) -> list[str]:
        """Like `add`. `names` says what its columns are called here, where that differs."""
        self._remarks |= later._remarks
        for label, blocks in later._blank.items():
            self._blank.setdefault(label, {}).update(blocks)
        for (name, is_ambiguous), doubt in later._doubts.items():
            self._doubts.setdefault((names.get(name, name), is_ambiguous), doubt)
        found = {names.get(name, name): own for name, own in later.evidence.items()}
        return [name for name, own in found.items() if self._grows(name, own)]

    def _grows(self, name: str, evidence: Evidence) -> bool:
        before = self.evidence.get(name)
        if evidence != before:
            self.evidence[name] = evidence if before is None else before | evidence
        return evidence != before and self.evidence[name] != before

    def add(self, block: Block) -> list[str]:
        """Returns the columns that it tells something new about."""
        self._remarks.update(dict.fromkeys(block.remarks))
        for origin, blank in block.blank:
            summary = len(blank), list(blank[:_MOST_POSITIONS])
            self._blank.setdefault(origin.label, {})[origin.first] = summary
        changed = []
        for name, cells in block.columns.items():
            before = self.evidence.get(name)
            if not self._grows(name, cells.evidence):
                continue
            after = self.evidence[name]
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
            context.notice(f"{self.source}: blank rows were skipped in {others:,} more files")
        notations = {}
        for name, found in self.evidence.items():
            if _is_untyped(found) and (doubt := self._doubts.get((name, found.is_ambiguous))):
                context.notice(doubt)
            elif found.notation:
                is_sole = len(found.notations) == 1 or found.contested
                notations[name] = str(found.notation) if is_sole else found.notation.kind
                context.notice(f"{self.source}: column {name!r} is read as {notations[name]}")
        if notations:
            context.state.details["notations"] = notations


def _is_untyped(found: Evidence) -> bool:
    return not found.declared and not found.is_empty and found.type in (types.TEXT, types.JSON)

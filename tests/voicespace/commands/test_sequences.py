"""Random sequences of changes and commands, against a simple model of the people and the decisions."""

import logging
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import soundfile
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import voicespace as vs

PROMPTS = ("p001", "p002", "p003")
SIZES = {"train": 0.6, "test": 0.4}
pick = st.integers(0, 99)


def one_of(items, k):
    items = sorted(items)
    return items[k % len(items)]


class Campaign(RuleBasedStateMachine):
    """A person is a number. A take is (person, prompt, version), which only its file's name tells."""

    voices = None

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.study, self.counter = self.root / "study", 0
        # The corpus: each present person's folder, and the takes that are on disk.
        self.folders, self.away, self.takes, self.corpora = {}, {}, set(), ["first"]
        # The decisions.
        self.panels, self.selected, self.merged = {}, set(), {}
        self.excluded = {"split": set(), "select": set()}
        # Those whom the last split left out or any split moved, as the suspected twin of someone.
        self.barred, self.moved = set(), set()
        self.dropped, self.requested, self.tables, self.log = set(), {}, [], None
        for _ in range(8):
            self.add_person("first", self.new_name())
        self.ingest()
        # One metric keeps the test quick. The commands update it and the audit by themselves.
        vs.distances(self.study, metrics="voice")
        self.split(None)
        self.select(None)

    def teardown(self):
        shutil.rmtree(self.root)

    def new_name(self):
        self.counter += 1
        return f"n{self.counter}"

    def file(self, take):
        return self.folders[take[0]] / "{1}_{0}v{2}.wav".format(*take)

    def record(self, take):
        samples, rate = soundfile.read(self.voices / f"s{take[0] + 1:04}" / f"{take[1]}.wav")
        soundfile.write(self.file(take), samples * 0.95 ** take[2], rate)
        self.takes.add(take)

    def add_person(self, corpus, name):
        person = len(self.folders) + len(self.away)
        self.folders[person] = self.root / corpus / name
        self.folders[person].mkdir(parents=True)
        for prompt in PROMPTS:
            self.record((person, prompt, 0))

    def ingest(self):
        vs.ingest([self.root / name for name in self.corpora], self.study, pattern="{speaker}/{prompt}_*")

    def table(self):
        takes = vs.takes(self.study)
        parts = takes.path.str.extract(r"(p\d+)_(\d+)v(\d+)\.wav")
        return takes.set_axis(
            [(int(person), prompt, int(version)) for prompt, person, version in parts.values]
        )

    def id_of(self, person):
        folder = self.folders[person]
        return f"{folder.parent.name}:{folder.name}" if len(self.corpora) > 1 else folder.name

    def present_takes(self):
        return {take for take in self.takes if take[0] in self.folders}

    def unmerged(self):
        return set(self.folders) - set(self.merged) - set(self.merged.values())

    def owner(self, person):
        return self.merged[person] if self.merged.get(person) in self.folders else person

    def answer(self, **row):
        self.tables.append(path := self.root / f"{self.new_name()}.csv")
        pd.DataFrame([row | {"note": path.stem}]).to_csv(path, index=False)
        vs.decide(self.study, path)

    def may_grow(self):
        return len(self.folders) + len(self.away) < 30

    @precondition(may_grow)
    @rule(k=pick)
    def someone_arrives(self, k):
        self.add_person(one_of(self.corpora, k), self.new_name())
        self.ingest()

    @precondition(may_grow)
    @rule(k=pick)
    def a_folder_is_renamed_and_a_newcomer_gets_its_name(self, k):
        old = self.folders[person := one_of(self.folders, k)]
        self.folders[person] = old.rename(old.with_name(self.new_name()))
        self.add_person(old.parent.name, old.name)
        self.ingest()

    @precondition(lambda self: self.may_grow() and len(self.corpora) == 1)
    @rule()
    def a_second_corpus_joins_with_the_same_ids(self):
        self.corpora.append("second")
        for folder in list(self.folders.values())[:2]:
            self.add_person("second", folder.name)
        self.ingest()

    @rule(k=pick)
    def ids_are_renumbered(self, k):
        people = [person for person, folder in self.folders.items() if folder.parent.name == "first"]
        names = [self.folders[person] for person in people]
        aside = [folder.rename(self.root / self.new_name()) for folder in names]
        for n, (person, folder) in enumerate(zip(people, aside, strict=True)):
            self.folders[person] = folder.rename(names[(n + 1 + k) % len(names)])
        self.ingest()

    @precondition(lambda self: len(self.unmerged()) > 6)
    @rule(k=pick)
    def someone_leaves(self, k):
        person = one_of((each for each in self.unmerged() if self.folders[each].parent.name == "first"), k)
        self.away[person] = self.folders.pop(person).rename(self.root / self.new_name())
        self.ingest()

    @precondition(lambda self: self.away)
    @rule(k=pick)
    def someone_returns_under_another_id(self, k):
        person = one_of(self.away, k)
        self.folders[person] = self.away.pop(person).rename(self.root / "first" / self.new_name())
        self.ingest()

    @rule(k=pick)
    def someone_records_everything_again(self, k):
        person = one_of(self.folders, k)
        self.counter += 1
        for take in [take for take in self.takes if take[0] == person]:
            self.file(take).unlink()
            self.takes.remove(take)
        for prompt in PROMPTS:
            self.record((person, prompt, self.counter))
        self.ingest()

    @rule(k=pick, is_requested=st.booleans())
    def another_take_arrives(self, k, is_requested):
        take = one_of(self.present_takes() - self.dropped, k)
        if is_requested:
            self.answer(action="retake", path=self.file(take))
            self.requested.setdefault(take, self.counter)
        self.counter += 1
        self.record((*take[:2], self.counter))
        self.ingest()

    @rule(k=pick)
    def a_take_is_dropped_or_kept(self, k):
        take = one_of((each for each in self.present_takes() if each[1] == PROMPTS[0]), k)
        self.answer(action="keep" if take in self.dropped else "drop", path=self.file(take))
        self.dropped ^= {take}

    @precondition(lambda self: len(self.unmerged()) > 6)
    @rule(k=pick, j=pick)
    def two_ids_are_merged(self, k, j):
        source = one_of(self.unmerged(), k)
        target = one_of(self.unmerged() - {source}, j)
        self.answer(action="merge", speaker=self.id_of(source), to=self.id_of(target))
        self.merged[source] = target
        panels = {self.panels.get(source), self.panels.get(target)} - {None}
        if panels:
            self.panels[target] = "test" if "test" in panels else "train"
        for people in (*self.excluded.values(), self.selected):
            if source in people:
                people.remove(source)
                people.add(target)

    @precondition(lambda self: self.tables)
    @rule(k=pick)
    def an_old_table_is_loaded_again(self, k):
        assert vs.decide(self.study, one_of(self.tables, k)).empty

    @rule(command=st.sampled_from(["check", "audit"]))
    def findings_are_loaded_unanswered(self, command):
        path = self.root / f"{self.new_name()}.csv"
        getattr(vs, command)(self.study, output=path)
        assert vs.decide(self.study, path).empty

    def twins(self):
        """Return, for each present person, the people whom the audit takes for the same one."""
        audit = vs.open_result(self.study, "audit")
        person = {self.id_of(each): each for each in map(self.owner, self.folders)}
        same = {each: {each} for each in person.values()}
        for pair in zip(
            *(audit[name].values[audit.twin_flagged] for name in ("twin_speaker", "twin_other")), strict=True
        ):
            joined = same[person[pair[0]]] | same[person[pair[1]]]
            same |= dict.fromkeys(joined, joined)
        return same

    def newly_excluded(self, command, k):
        people = {self.owner(each) for each in self.folders} - self.excluded[command]
        if k is None or len(self.excluded[command]) > 1:
            return []
        self.excluded[command].add(person := one_of(people, k))
        return [self.id_of(person)]

    @rule(k=st.none() | pick)
    def split(self, k):
        if k is not None and list(self.panels.values()).count("test") < 4:
            k = None
        try:
            panels = vs.split(self.study, SIZES, exclude=self.newly_excluded("split", k)).panel.to_series()
        except vs.InputError as error:
            # Everyone in one panel has left, and nobody may be moved there unasked.
            assert "would get none" in str(error)  # noqa: PT017
            return
        before, self.barred = dict(self.panels), set()
        for person, twins in self.twins().items():
            panel, earlier = panels[self.id_of(person)], {before.get(each) for each in twins} - {None}
            if twins & self.excluded["split"]:
                assert panel == ""
                self.barred.add(person)
                continue
            # Suspected twins share a panel, which is the most held out of those that they had.
            assert {panels[self.id_of(each)] for each in twins} == {panel} != {""}
            assert not earlier or panel == ("test" if "test" in earlier else "train")
            if before.get(person, panel) != panel:
                self.moved.add(person)
            self.panels[person] = panel

    @rule(k=st.none() | pick)
    def select(self, k):
        result = vs.select(self.study, 3, exclude=self.newly_excluded("select", k), random_lists=10)
        chosen = {each for each in self.folders if self.id_of(each) in result.speaker.values[result.selected]}
        twins = self.twins()
        assert chosen >= {
            each for each in self.selected & set(twins) if not twins[each] & self.excluded["select"]
        }
        assert len(chosen) == 3
        assert not chosen & self.excluded["select"]
        self.selected = chosen

    @rule(command=st.sampled_from(["status", "speakers", "report", "clean", "folds", "export"]))
    def a_command_reads(self, command):
        before = vs.decisions(self.study)
        if command == "folds":
            takes, folds = self.table(), vs.Folds(self.study, 2)
            held_out = [self.panels.get(self.owner(take[0])) == "test" for take in takes.index]
            assert (folds.take_fold[takes["take"][held_out]] < 0).all()
        elif command == "export":
            counts = self.table().query("panel != ''").panel.value_counts().to_dict()
            if len(counts) == len(SIZES):
                written = vs.export(self.study, "split", output=self.root / self.new_name())
                assert written.set_index("panel").utterances.to_dict() == counts
        else:
            getattr(vs, command)(self.study, **({"audio": False} if command == "report" else {}))
        assert vs.decisions(self.study).equals(before)

    @invariant()
    def the_workspace_agrees_with_the_model(self):
        takes, twins = self.table(), self.twins()
        assert set(takes.index) == self.present_takes() - self.dropped
        for take, row in zip(takes.index, takes.itertuples(), strict=True):
            owner = self.owner(take[0])
            assert row.speaker == self.id_of(owner)
            panel = "" if owner in self.excluded["split"] else self.panels.get(owner, "")
            # A merged id's earlier recordings never change panel, and an unused take is in none.
            is_withheld = not row.used or owner in {*self.merged.values(), *self.moved, *self.barred}
            if panel == "train" and any(
                self.panels.get(each) == "test" for each in twins[owner] - self.excluded["split"]
            ):
                panel = ""
            assert row.panel == panel or (is_withheld and row.panel == ""), take
            if not row.used:
                assert any(each[1] == take[1] and self.owner(each[0]) == owner for each in self.requested)
        log = vs.decisions(self.study).drop(columns="stands")
        assert self.log is None or log[: len(self.log)].equals(self.log)
        self.log = log


@pytest.mark.slow
def test_no_sequence_of_commands_loses_a_decision(corpus, caplog):
    caplog.set_level(logging.ERROR, "voicespace")
    Campaign.voices = corpus
    run_state_machine_as_test(
        Campaign,
        settings=settings(
            max_examples=5,
            stateful_step_count=20,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate],
        ),
    )

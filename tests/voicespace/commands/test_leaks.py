"""Random campaigns, judged from the exported manifests against what was planted."""

import shutil
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import voicespace as vs

SENTENCES = [f"The U.S. café no. {k} sends e-mail, too" for k in range(14)]
SPELLINGS = [
    str,
    str.upper,
    lambda text: text.replace(".", "").replace("-", "").replace(",", ""),
    lambda text: unicodedata.normalize("NFD", text.replace("-", " ")) + "!",
    lambda text: "«" + text.replace("U.S.", "\uff35\uff33") + "»",
]


class Campaign:
    """A corpus that changes. A row is a file, with the id that it is listed under and what it really is.

    `person` is who the user knows to be speaking, by the corrections and the speaker table so far.
    """

    def __init__(self, voices, folder, seed):
        self.folder, self.rng = folder, np.random.default_rng(seed)
        self.waiting = [sorted(each.glob("*.wav")) for each in sorted(voices.glob("s0*"))]
        self.rows, self.corrections, self.same, self.secrets, self.spare = [], [], {}, [], {}
        (folder / "corpus").mkdir()

    def add(self, file, speaker, recording=None, sentence=None):
        path = f"{len(self.rows)}.wav"
        shutil.copy(file, self.folder / "corpus" / path)
        sentence = self.rng.integers(len(SENTENCES)) if sentence is None else sentence
        text = self.rng.choice(SPELLINGS)(SENTENCES[sentence])
        truth = {"person": speaker, "recording": recording or path, "sentence": sentence, "file": file}
        self.rows.append({"path": path, "speaker": speaker, "text": text, **truth})
        return self.rows[-1]

    def pick(self, among):
        return among[self.rng.integers(len(among))]

    def unmoved(self):
        """A row whose listed id is still its person's."""
        moved = {each.get("path") for each in self.corrections}
        return self.pick([row for row in self.rows if row["path"] not in moved])

    def arrival(self):
        files = self.waiting.pop()
        speaker = files[0].parent.name
        for file in files[:3]:
            self.add(file, speaker)
        self.spare[speaker] = files[3:]

    def copy(self):
        row, other = self.pick(self.rows), self.unmoved()
        self.add(row["file"], other["speaker"], row["recording"], row["sentence"])["person"] = other["person"]

    def second_id(self):
        """Nobody knows yet that it is the same person."""
        speaker = self.pick(sorted(self.spare))
        for file in self.spare.pop(speaker):
            self.add(file, f"again-{speaker}")
        self.secrets.append((f"again-{speaker}", speaker))

    def discovery(self):
        if not self.secrets:
            return
        ids = self.secrets.pop(0)[:: self.rng.choice([1, -1])]
        if self.rng.random() < 0.5:
            self.corrections.append({"action": "merge", "speaker": ids[0], "to": ids[1]})
        else:
            self.same |= dict.fromkeys(ids, ids[1])
        for row in self.rows:
            row["person"] = ids[1] if row["person"] == ids[0] else row["person"]

    def move(self):
        row, other = self.pick(self.rows), self.unmoved()
        if sum(each["recording"] == row["recording"] for each in self.rows) == 1:
            self.corrections.append({"action": "move", "path": row["path"], "to": other["speaker"]})
            row["person"] = other["person"]

    def exported(self, **options):
        """Ingest, split and export. Returns the planted row of each exported take, with its panel."""
        rows, work = pd.DataFrame(self.rows), self.folder / "study"
        rows[["path", "speaker", "text"]].to_csv(self.folder / "corpus/manifest.csv", index=False)
        table = pd.DataFrame({"speaker": rows.speaker.unique(), "site": "here"})
        table.assign(same_person=table.speaker.map(self.same)).to_csv(
            self.folder / "speakers.csv", index=False
        )
        given = {"speakers": self.folder / "speakers.csv"}
        if self.corrections:
            given["corrections"] = self.folder / "corrections.csv"
            pd.DataFrame(self.corrections).to_csv(given["corrections"], index=False)
        ids = vs.ingest(self.folder / "corpus", work, **given).speaker.values
        voices = pd.DataFrame(self.rng.normal(size=(len(ids), 4)), ids)
        vs.split(work, {"train": "rest", "dev": 0.25, "test": 0.25}, embeddings=voices, **options)
        vs.export(work, "split", format="csv", output=self.folder / "out")
        listed = {
            Path(path).name: manifest.parent.name
            for manifest in self.folder.glob("out/*/manifest.csv")
            for path in pd.read_csv(manifest).path
        }
        return rows.assign(panel=rows.path.map(listed)).dropna(subset="panel")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 3), *(pytest.param(seed, 6, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_no_person_recording_or_text_is_ever_in_two_panels(corpus, tmp_path, seed, rounds):
    campaign, disjoint = Campaign(corpus, tmp_path, seed), bool(seed % 2)
    for step in [campaign.arrival] * 9 + [campaign.second_id] * 3:
        step()
    steps = [campaign.arrival, campaign.copy, campaign.second_id, campaign.discovery, campaign.move]
    history = defaultdict(set)
    for _ in range(rounds):
        out = campaign.exported(disjoint_prompts=disjoint)
        assert out.panel.nunique() == 3
        assert len(out) > (0.3 if disjoint else 0.7) * len(campaign.rows)
        assert out.groupby("person").panel.nunique().max() == 1
        for row in out.itertuples():
            history["recording", row.recording].add(row.panel)
            history["sentence", row.sentence].add(row.panel if disjoint else "any")
            history["id", row.person].add(row.panel)
        assert all(len(panels) == 1 for (kind, _), panels in history.items() if kind != "id")
        for person in out.person[out.panel == "train"]:
            first = person.removeprefix("again-")
            is_known = (f"again-{first}", first) not in campaign.secrets
            ids = [first, f"again-{first}"] if is_known else [person]
            assert not any(history["id", each] - {"train"} for each in ids)
        for k in campaign.rng.choice(len(steps), 5, p=[0.3, 0.2, 0.1, 0.25, 0.15]):
            steps[k]()
        campaign.discovery()

import os
import stat
import threading

import openpyxl
import pandas as pd
import pytest

import voicespace as vs
from tests.support import snapshot
from voicestore.outputs.writer import Writer
from voicestore.store.workspace import Workspace

TABLE = pd.DataFrame({"speaker": ["007", "=1+1", "é"], "age": [30, None, 41]})


@pytest.fixture
def store(tmp_path):
    return Workspace.create(tmp_path / "study")


def test_it_replaces_what_it_wrote_until_someone_edits_that(store, tmp_path):
    file = tmp_path / "out.csv"
    for data in (b"first", b"second"):
        Writer(store).write(file, data)
    file.write_bytes(b"second, and my notes")
    with pytest.raises(vs.InputError, match="edited since"):
        Writer(store).write(file, b"third")
    assert file.read_bytes() == b"second, and my notes"
    Writer(store, force=True).write(file, b"third")
    assert file.read_bytes() == b"third"


def test_without_a_workspace_it_still_knows_its_own_file_from_one_that_looks_alike(tmp_path):
    for data in (b"speaker,panel\na,test", b"speaker,panel\na,dev"):
        Writer(None).write(file := tmp_path / "panels.csv", data)
    file.write_bytes(b"speaker,panel\nb,test")
    with pytest.raises(vs.InputError, match="--force"):
        Writer(None).write(file, b"new")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_no_input_is_replaced_under_any_name_even_by_force(small, tmp_path, link):
    vs.ingest(small, tmp_path / "w")
    (table := tmp_path / "ages.csv").write_text("speaker,age")
    link(small / "s0001/p001.wav", tmp_path / "a")
    link(table, tmp_path / "b")
    writer, before = Writer(Workspace.open(tmp_path / "w"), [table], force=True), snapshot(tmp_path)
    for output in (small / "s0002/p001.wav", table, tmp_path / "a", tmp_path / "b"):
        with pytest.raises(vs.InputError, match="is an input"):
            writer.write(output, b"lost")
    for output in ("w/voicespace.json", "w/current/features.json", "w/results/new"):
        with pytest.raises(vs.InputError, match="a workspace's own files"):
            writer.write(tmp_path / output, b"lost")
    assert snapshot(tmp_path) == before


def test_links_and_permissions_stay_as_they_were(store, tmp_path):
    Writer(store).write(file := tmp_path / "real.csv", b"1")
    file.chmod(0o600)
    (tmp_path / "soft.csv").symlink_to(file)
    Writer(store).write(tmp_path / "soft.csv", b"2")
    assert ((tmp_path / "soft.csv").is_symlink(), file.read_bytes()) == (True, b"2")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    os.link(file, tmp_path / "hard.csv")
    Writer(store).write(file, b"3")
    assert (tmp_path / "hard.csv").read_bytes() == b"3"
    file.chmod(0o400)
    with pytest.raises(vs.InputError, match="read-only"):
        Writer(store, force=True).write(file, b"4")


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    heard = []
    reader = threading.Thread(target=lambda: heard.append(pipe.read_bytes()), daemon=True)
    reader.start()
    Writer(None).write(pipe, b"through")
    reader.join(10)
    assert (heard, pipe.is_fifo()) == ([b"through"], True)


def test_the_extension_names_the_format_and_text_stays_text(store, tmp_path):
    for name in ("t.csv", "t.tsv", "t.XLSX"):
        Writer(store).write_table(tmp_path / name, TABLE)
    assert (tmp_path / "t.csv").read_text("utf-8-sig") == "speaker,age\n007,30.0\n'=1+1,\né,41.0\n"
    assert (tmp_path / "t.tsv").read_text("utf-8-sig").startswith("speaker\tage\n007\t")
    with (tmp_path / "t.XLSX").open("rb") as file:
        sheet = openpyxl.load_workbook(file).active
    assert list(sheet.values) == [("speaker", "age"), ("007", 30), ("=1+1", None), ("é", 41)]
    assert sheet["A3"].data_type == "s"
    with pytest.raises(vs.InputError, match=r"\.csv, \.tsv or \.xlsx"):
        Writer(store).write_table(tmp_path / "t.json", TABLE)


def test_a_folder_or_a_place_under_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    for output, message in ((tmp_path, "is a folder"), (tmp_path / "file/out", "file is a file")):
        with pytest.raises(vs.InputError, match=message):
            Writer(None, force=True).write(output, b"")

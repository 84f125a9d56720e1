"""`status`: what a workspace holds, and in what state."""

import pandas as pd

from voicespace.engine.options import Options, WorkspaceFolder, command
from voicespace.stages.shared.listing import Sources, audio_of
from voicestore.errors import InputError, some
from voicestore.files import locate, stamps
from voicestore.inputs.audio import file_of
from voicestore.store.results import Result
from voicestore.store.utterances import stored_clips
from voicestore.store.workspace import Workspace, command_for


class StatusOptions(Options):
    workspace: WorkspaceFolder


@command(StatusOptions)
def status(options: StatusOptions) -> pd.DataFrame:
    """List the results, in the order in which the stages make them.

    Returns:
        Each one's `name`, `state` and `path`, and a `note`. The state is current, waiting (still of use,
        but the corpus has gained or lost files), stale (an input has changed), damaged, superseded or
        unfinished.
    """
    workspace = Workspace.open(options.workspace)
    rows: list[tuple[str, str, str, str]] = []
    for name in workspace.names():
        state = workspace.state(name)
        note = state.cause or ("synthetic" if state.result and state.result.attrs["synthetic"] else "")
        rows.append((name, state.word, str(state.result.path) if state.result else "", note))
    word, _, features = workspace.state("features")
    if word == "current" and features and (news := _arrivals(workspace, features)):
        rows = [
            (name, "waiting", path, news if name == "features" else "for `voicespace ingest`")
            if word == "current" and (name == "features" or workspace.comes_from(name, {"features"}))
            else (name, word, path, note)
            for name, word, path, note in rows
        ]
    behind = [name for name, word, *_ in rows if word != "current"]
    listed = {path for _, _, path, _ in rows}
    for key, folder in workspace.stores():
        result = Result(workspace.draft(key).path)
        if folder.parent.name != "damaged" and str(result.path) not in listed:
            listed.add(str(result.path))
            leftover = "superseded" if result.is_committed else "unfinished"
            rows.append((key.partition("-")[0], leftover, str(result.path), ""))
    table = pd.DataFrame(rows, columns=["name", "state", "path", "note"])
    table.attrs["next_step"] = (
        f"run {command_for(behind[0], workspace.state(behind[0]).result)} again" if behind else ""
    )
    return table


def _arrivals(workspace: Workspace, features: Result) -> str:
    """What another `ingest` would take in or let go, in words; "" if nothing or out of reach."""
    watched = workspace.watched("features")
    stored = sorted({file_of(clip.path)[0] for clip in stored_clips(features)})
    try:
        gone = [path for path, stamp in zip(stored, stamps(stored), strict=True) if not stamp]
    except PermissionError:
        return ""
    if (sources := Sources.recorded(watched)) is None or len(gone) == len(stored):
        return ""
    try:
        corpus = sources.read()
        others = [*corpus.listings, *(file_of(file)[0] for file in sources.label_files(corpus))]
    except (InputError, OSError) as error:
        # A table or a listing may have stayed behind when the project was sent on.
        places = [*sources.corpora, sources.speakers, sources.prompts, sources.labels]
        within_reach = all(locate(path).exists() for path in places if path)
        return f"the corpus can no longer be read: {error}" if within_reach else ""
    audio, known = audio_of(corpus), {*workspace.input_files(), *watched.places.get("dropped", [])}
    if not audio.keys() & known:
        return ""
    # A file that was listed but missing, and has come since, is new too.
    awaited = [path for path in audio if path not in known or not watched.files.get(path, ("?",))[0]]
    new = [path for path, stamp in zip(awaited, stamps(awaited), strict=True) if stamp]
    speakers = sorted({audio[path] for path in new} - set(features.read("speaker")))
    labels = list(workspace.watched("labels").files)
    changes = {
        "new speakers": speakers,
        "new recordings": new,
        "recordings gone": gone,
        "new tables or label files": [path for path in others if path not in known],
        "label files gone": [path for path, stamp in zip(labels, stamps(labels), strict=True) if not stamp],
    }
    return "; ".join(f"{len(each)} {what} ({some(each, 1)})" for what, each in changes.items() if each)

"""`status`: what a workspace holds, and in what state."""

import shlex

import pandas as pd

from voicespace.data.corpus import Corpus
from voicespace.data.listing import Sources, ingested_listing_hash, leave_out_removed
from voicespace.data.refreshing import state_of
from voicespace.data.standing import Standing, standing_names
from voicespace.engine.options import Options, WorkspaceFolder, command
from voicestore.errors import AccessRefused, InputError, StoreError, some
from voicestore.files import locate, stamps
from voicestore.inputs.tables import among, text_column
from voicestore.store.decisions import REMOVAL
from voicestore.store.people import Person
from voicestore.store.results import Result
from voicestore.store.schema import MADE_BY
from voicestore.store.utterances import audio_paths, column, files_of
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace

# With fewer speakers, a panel of 10% would be empty.
_FEWEST_TO_SPLIT = 10


class StatusOptions(Options):
    """The options of `status`."""

    workspace: WorkspaceFolder


@command(StatusOptions)
def status(options: StatusOptions) -> pd.DataFrame:
    """List the workspace's results and their states, in the order in which the commands make them.

    Returns:
        Each one's `name`, `state` and `path`, and a `note`. The state is current, waiting (still of use,
        but the corpus has gained or lost files), stale (an input has changed), damaged, superseded or
        unfinished.

    Examples:
        >>> vs.status("study").set_index("name").state["features"]
        'current'
    """
    workspace = Workspace.open(options.workspace, ahead=True)
    rows: list[tuple[str, str, str, str]] = []
    corpus = None
    if workspace.state("features").word == "current":
        # `status` computes nothing, so it does without a check that is out of date.
        has_verdicts = workspace.state("check").word in ("current", "absent")
        corpus = Corpus.open(workspace) if has_verdicts else Corpus.as_ingested(workspace)
    choices = standing_names(workspace)
    for name in dict.fromkeys([*workspace.names(), *choices]):
        state = state_of(corpus, name) if corpus and corpus.inputs else workspace.state(name)
        note = state.cause or ("synthetic" if state.result and state.result.attrs["synthetic"] else "")
        if name in choices and state.word != "current":
            # A split or selection lives in the log, so the loss of its statistics only outdates it.
            state = state._replace(word="stale")
            note = " ".join(Standing(workspace, name, corpus).changes)
        rows.append((name, state.word, str(state.result.path) if state.result else "", note))
    features = workspace.as_filed.state("features").current
    if features and (news := _describe_corpus_changes(workspace, features)):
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
    corpora = workspace.watched("features").places.get("corpora", [])
    needs_ingest = corpora and any(MADE_BY.get(name) == "ingest" for name in behind)
    table.attrs["next_step"] = f"voicespace ingest {shlex.join(corpora)} WORKSPACE" if needs_ingest else ""
    return table


def next_job(path: str) -> str:
    """Return the command to suggest once a corpus is ready: a first split, or else the report.

    A split is suggested for one voice or at least `_FEWEST_TO_SPLIT`, if there is no split or selection yet.
    """
    workspace = Workspace.open(path)
    features = workspace.pointed("features")
    speakers = len(features.read("speaker")) if features else 0
    if (speakers == 1 or speakers >= _FEWEST_TO_SPLIT) and not standing_names(workspace):
        return "voicespace split WORKSPACE train=rest dev=10% test=10%" + " --by take" * (speakers == 1)
    return "voicespace report WORKSPACE"


def _describe_corpus_changes(workspace: Workspace, features: Result) -> str:
    """Describe the files and speakers that have appeared or gone since the last `ingest`.

    Return "" if nothing has changed, or if the corpus is out of reach.

    Each kind of change is given with its count and an example. If the corpus is there but cannot be listed,
    the text gives the error.
    """
    watched = workspace.watched("features")
    stored = files_of(audio_paths(features)).drop_duplicates()
    gone = stored[among(stored, workspace.changes(features).gone)]
    labels = workspace.state("labels").result
    if len(gone) == len(stored):
        return ""
    labels_gone = text_column(workspace.changes(labels).gone if labels else [])
    changes = {"recordings gone": gone, "label files gone": labels_gone}
    if corpora := watched.places.get("corpora"):
        sources = Sources(corpora, watched)
        try:
            changes = _find_new_files(workspace, features, sources) | changes
        except AccessRefused:
            return ""
        except StoreError:
            raise
        except (InputError, OSError) as error:
            # A table or a listing may have stayed behind when the project was sent on.
            places = [*corpora, *map(sources.path_of, ("speakers", "prompts", "labels"))]
            within_reach = all(locate(path).exists() for path in places if path)
            return f"the corpus can no longer be read: {error}" if within_reach else ""
    return "; ".join(f"{len(each)} {what} ({some(each, 1)})" for what, each in changes.items() if len(each))


def _find_new_files(workspace: Workspace, features: Result, sources: Sources) -> dict[str, pd.Series]:
    """List the corpus again, and return its new speakers, recordings and tables, keyed by a description.

    People whom `forget` removed, and files that are listed but missing, do not count. The result is empty if
    the listing's hash is unchanged, or if none of the listed recordings was seen before.
    """
    recorded_hash = sources.options.settings.get("census")
    if recorded_hash and recorded_hash == ingested_listing_hash(workspace, sources.listing_hash()):
        return {}
    corpus = sources.read()
    seen = sources.options.files.table
    removed = Person((), ())
    if len(workspace.decisions.standing(REMOVAL)):
        removed, _ = leave_out_removed(
            corpus, workspace, sources.options.look_at(files_of(corpus.takes.path))
        )
    files = files_of(corpus.takes.path)
    if not among(files, seen.index).any():
        return {}
    # Format 2 did not watch the files that corrections dropped.
    dropped = text_column(sources.options.places.get("dropped", []))
    # A file that was listed but missing, and has come since, is new too.
    awaited = files[~among(files, seen.index[seen.stamp != ""]) & ~among(files, dropped)]
    new = awaited[pd.Series(stamps(system_names(awaited)), awaited.index, "str") != ""]
    speakers = corpus.takes.speaker[new.index].drop_duplicates()
    label_files = removed.without_files(sources.label_files(corpus), f"{corpus.root}/")
    others = files_of(text_column([*corpus.listings, *label_files]))
    others = others[~among(others, seen.index)].drop_duplicates()
    for name in set(workspace.names()) - {"features"}:
        others = others[~among(others, workspace.watched(name).files.table.index)]
    return {
        "new speakers": speakers[~among(speakers, column(features, "speaker"))],
        "new recordings": new.drop_duplicates(),
        "new tables or label files": others,
    }

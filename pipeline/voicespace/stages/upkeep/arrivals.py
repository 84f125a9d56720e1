"""What has come to a corpus, or left it, since it was ingested."""

from voicespace.stages.shared.listing import Listing, audio_of
from voicestore.errors import InputError, some
from voicestore.files import locate, stamps
from voicestore.inputs.audio import file_of
from voicestore.store.results import Result
from voicestore.store.utterances import stored_clips
from voicestore.store.workspace import Workspace


def arrivals(workspace: Workspace, features: Result) -> str:
    """What another `ingest` would take in or let go, in words; "" if nothing or out of reach."""
    watched = workspace.watched("features")
    stored = sorted({file_of(clip.path)[0] for clip in stored_clips(features)})
    try:
        gone = [path for path, stamp in zip(stored, stamps(stored), strict=True) if not stamp]
    except PermissionError:
        return ""
    if (listing := Listing.recorded(watched)) is None or len(gone) == len(stored):
        return ""
    try:
        corpus = listing.read()
        others = [*corpus.listings, *(file_of(file)[0] for file in listing.label_files(corpus))]
    except (InputError, OSError) as error:
        # A table or a listing may have stayed behind when the project was sent on.
        places = [
            path
            for name in ("corpora", "speakers", "prompts", "labels")
            for path in watched.places.get(name, [])
        ]
        return (
            f"the corpus can no longer be read: {error}"
            if all(locate(path).exists() for path in places)
            else ""
        )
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

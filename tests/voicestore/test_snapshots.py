"""What a command remembers of an object store."""

from voicestore.snapshots import Entry, FolderListing, Snapshot


def test_a_write_replaces_the_kept_contents_even_under_the_same_etag():
    snapshot = Snapshot(listings={"bucket/": FolderListing({})})
    for data in (b"old", b"new"):
        snapshot.record("bucket/pointer", Entry(3, "same", None), data)
    assert snapshot.contents == {("bucket/pointer", "same"): b"new"}

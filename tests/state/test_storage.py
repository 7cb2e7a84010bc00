"""One writer for each folder of a network's storage."""

import stat

import pytest

from din.access.adapters import shelf
from din.state.durable import UNFINISHED, new_draft, write_file
from din.state.storage import NoStorage, Storage


def opened(root, takes_over=False):
    storage = Storage(root, takes_over)
    storage.choose("model")
    storage.open()
    return storage


def test_a_folder_is_made_only_when_needed_and_only_for_its_user(tmp_path):
    storage = opened(root := tmp_path / "din/chat")
    assert storage.existing("jobs") is None and not root.parent.exists()
    assert storage.folder("jobs") == storage.existing("jobs")
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    storage.close()


def test_a_second_server_writes_only_once_the_first_has_gone(tmp_path):
    first = opened(tmp_path)
    first.folder("jobs")
    second = opened(tmp_path)
    assert second.existing("jobs") is None and second.problem is None
    with pytest.raises(NoStorage, match="another server"):
        second.folder("jobs")
    first.close()
    assert second.folder("jobs").is_dir()
    second.close()


def test_a_former_leader_can_write_nothing_even_with_paths_that_it_has_kept(tmp_path):
    former = opened(tmp_path, takes_over=True)
    write_file((kept := former.folder("jobs")) / "job", b"first")
    successor = opened(tmp_path, takes_over=True)
    for write in (lambda: write_file(kept / "job", b"late"), lambda: (kept / "a/b").mkdir(parents=True)):
        with pytest.raises(OSError):
            write()
    with pytest.raises(NoStorage, match="taken over"):
        former.folder("jobs")
    assert [each.read_bytes() for each in successor.existing("jobs").iterdir()] == [b"first"]


def test_a_volume_that_cannot_be_written_to_is_reported_until_it_can(tmp_path):
    (tmp_path / "model").touch()
    storage = opened(tmp_path, takes_over=True)
    assert "spec.storage" in storage.problem
    (tmp_path / "model").unlink()
    storage.open()
    assert storage.problem is None


def test_a_crash_during_a_replacement_leaves_the_newest_whole_version(tmp_path):
    for number in range(11):  # 10 sorts before 9 as text
        last, _ = shelf.put(new_draft(tmp_path), "ft:a-1", f"source {number}")
    new_draft(tmp_path)
    assert shelf.newest(tmp_path) == {"ft:a-1": last}
    assert shelf.read_record(last).source == "source 10"
    shelf.sweep(tmp_path)
    assert list(tmp_path.iterdir()) == [last] and not last.name.startswith(UNFINISHED)
